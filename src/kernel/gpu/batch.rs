//! The batch kernel, which walks a list of steps through a switch of groups; and that list.
//!
//! A launch of one block runs its steps in order. A launch of several is a sequence of stages: steps
//! that all blocks share, and then a tail, which the last block to arrive runs alone while the others wait.

use super::{Recipe, prelude};
use crate::model::Span;

/// How many rows of 256 threads a block can have.
pub const MOST_ROWS: usize = 4;
/// The sizes of list, in words, that have an entry point. A short one launches sooner.
pub const CAPACITIES: [usize; 2] = [64, 512];

const FIRST_STEP: usize = 4;

/// The cases that every batch kernel has. Each group then has two: its tiles, and its finish.
#[derive(Clone, Copy, Debug)]
enum Case {
    Sync,
    Move,
    Arrive,
    Release,
    End,
    FirstGroup,
}

/// The name of the entry point for lists of `capacity` words.
pub fn entry(capacity: usize) -> String {
    format!("syclet_batch{capacity}")
}

/// The source of a batch kernel whose groups are `recipes`, in order.
pub fn source(recipes: &[Recipe], lanes: u32) -> String {
    let mut source = format!("#define SY_ROWS {MOST_ROWS}\n{}#define SY_FIRST_STEP {FIRST_STEP}\n", prelude(lanes));
    for case in [Case::Sync, Case::Move, Case::Arrive, Case::Release, Case::End] {
        source += &format!("#define SY_{} {}\n", format!("{case:?}").to_uppercase(), case as u16);
    }
    let mut cases = String::new();
    for (number, recipe) in recipes.iter().enumerate() {
        source += &recipe.pieces(&format!("g{number}"));
        let mut case = |case: usize, from: &str, call: String| {
            let case = Case::FirstGroup as usize + 2 * number + case;
            cases += &format!(
                "        case {case}: {{\n            const g{number}_params p = *(const g{number}_params*){from};\n"
            );
            cases += &format!("            {call};\n            break;\n        }}\n");
        };
        if recipe.is_single() {
            case(0, "own", format!("if (thread == 0) g{number}_tiles(p)"));
        } else {
            case(0, "own", format!("g{number}_tiles(p, block, blocks)"));
        }
        if recipe.reduces() {
            case(1, "(words + operand)", format!("g{number}_finish(p)"));
        }
    }
    source += &include_str!("batch.h").replace("SY_CASES\n", &cases);
    for capacity in CAPACITIES {
        source += &format!(
            "extern \"C\" __global__ void __launch_bounds__(SY_ROWS * SY_BLOCK) {}(const SY_CONSTANT sy_list<{capacity}> list) \
             {{ sy_batch(list); }}\n",
            entry(capacity)
        );
    }
    source
}

/// Where a batch keeps its count of blocks and of stages, and where it says that it has finished.
#[derive(Clone, Copy)]
pub struct Control {
    /// Two device words. The first is zero, and is left so.
    pub counters: *mut u32,
    /// A word of mapped host memory.
    pub flag: *mut u64,
}

/// The parameter of one launch of a batch kernel, while it is being written.
#[derive(Default)]
pub struct List {
    /// The parameter.
    pub words: Vec<u64>,
    /// The header of the last `arrive`, until its tail ends.
    arrival: Option<usize>,
    /// How many stages have ever ended, which is what the second counter holds.
    stages: u32,
}

impl List {
    /// Words that are enough for the barriers before a step, its finish, and the end of the list.
    pub const RESERVE: usize = 8;

    /// Starts again.
    pub fn clear(&mut self) {
        self.words.clear();
        self.words.resize(FIRST_STEP, 0);
        self.arrival = None;
    }

    #[inline]
    fn step(&mut self, case: usize, operand: usize, parameters: &[u64]) {
        self.words.push((case | (1 + parameters.len()) << 16 | operand << 32) as u64);
        self.words.extend(parameters);
    }

    /// Runs group `number`, and returns where its parameters begin.
    #[inline]
    pub fn group(&mut self, number: usize, parameters: &[u64]) -> usize {
        self.step(Case::FirstGroup as usize + 2 * number, 0, parameters);
        self.words.len() - parameters.len()
    }

    /// Ends the reductions of the group `number` whose parameters begin at `start`. For one block alone.
    pub fn finish(&mut self, number: usize, start: usize) {
        self.step(Case::FirstGroup as usize + 2 * number + 1, start, &[]);
    }

    /// Has the threads of each block wait for each other.
    #[inline]
    pub fn sync(&mut self) {
        self.step(Case::Sync as usize, 0, &[]);
    }

    /// Copies a contiguous span, or zeroes it. For one block alone.
    pub fn copy(&mut self, to: &Span, from: Option<&Span>) {
        let from = from.map_or(0, |from| from.ptr.addr());
        self.step(Case::Move as usize, 0, &[to.ptr.addr(), from, to.bytes()].map(|word| word as u64));
    }

    /// Starts the tail of a stage.
    pub fn arrive(&mut self) {
        self.arrival = Some(self.words.len());
        self.step(Case::Arrive as usize, 0, &[]);
    }

    fn end_tail(&mut self) {
        if let Some(arrival) = self.arrival.take() {
            self.words[arrival] |= (self.words.len() << 32) as u64;
        }
    }

    /// Ends the tail, and starts the next stage.
    pub fn release(&mut self) {
        self.end_tail();
        self.stages = self.stages.wrapping_add(1);
        self.step(Case::Release as usize, 0, &[self.stages.into()]);
    }

    /// Ends the last tail, which sets the flag to `count`. Returns the position in `CAPACITIES` of
    /// the size to which the list is padded.
    pub fn end(&mut self, control: Control, count: u64, writes_to_host: bool) -> usize {
        self.end_tail();
        self.step(Case::End as usize, writes_to_host.into(), &[]);
        let addresses = [control.counters.addr(), control.counters.addr() + 4, control.flag.addr()];
        self.words[..FIRST_STEP].copy_from_slice(&[
            addresses[0] as u64,
            addresses[1] as u64,
            addresses[2] as u64,
            count,
        ]);
        let size =
            CAPACITIES.iter().position(|&capacity| capacity >= self.words.len()).expect("the list was kept short");
        self.words.resize(CAPACITIES[size], 0);
        size
    }
}
