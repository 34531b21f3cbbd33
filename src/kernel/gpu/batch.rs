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
    let mut source = format!("#define SY_ROWS {MOST_ROWS}\n{}", prelude(lanes));
    for case in [Case::Move, Case::Arrive, Case::Release, Case::End] {
        source += &format!("#define SY_{} {}\n", format!("{case:?}").to_uppercase(), case as u16);
    }
    source += &format!("#define SY_SHORT {}\n", CAPACITIES[0]);
    let mut cases = String::new();
    for (number, recipe) in recipes.iter().enumerate() {
        source += &recipe.pieces(&format!("g{number}"));
        let (case, parameters) = (Case::FirstGroup as usize + 2 * number, format!("*(const g{number}_params*)"));
        // A single task's operand says how many more of its kind follow it, each a step of its own.
        let run = match recipe.is_single() {
            true => format!(
                "at += operand * length;\n            if (thread == 0)\n                \
                 for (u32 k = 0; k <= operand; k++) g{number}_tiles({parameters}(own + k * length))"
            ),
            false => format!("g{number}_tiles({parameters}own, block, blocks)"),
        };
        cases += &format!("        case {case}:\n            {run};\n            break;\n");
        if recipe.reduces() {
            let finish = format!("g{number}_finish({parameters}(words + operand))");
            cases += &format!("        case {}:\n            {finish};\n            break;\n", case + 1);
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
    /// `Control::WORDS` of device memory. The first is zero, and is left so.
    pub counters: *mut u32,
    /// A word of mapped host memory.
    pub flag: *mut u64,
}

impl Control {
    /// Two counters on lines of their own, and room to pass on a short list.
    pub const WORDS: usize = 64 + 2 * CAPACITIES[0];
}

/// Where a kernel that has ended its list looks for another.
#[derive(Clone, Copy)]
pub struct Lingering {
    /// Mapped host memory.
    pub mailbox: *mut u8,
    pub ticket: u32,
}

/// The parameter of one launch of a batch kernel, while it is being written.
#[derive(Default)]
pub struct List {
    /// The parameter.
    pub words: Vec<u64>,
    /// The header of the last `arrive`, until its tail ends.
    arrival: Option<usize>,
    /// The header of the first of the single tasks that end the list, if they are all of one group.
    singles: Option<usize>,
    /// The block's threads are to meet before the next step.
    meets: bool,
    /// Where the parameters of the last step are.
    ending: usize,
    tickets: u32,
}

impl List {
    /// Words that are enough for the barriers before a step, its finish, and the end of the list.
    pub const RESERVE: usize = 10;

    /// Starts again.
    pub fn clear(&mut self) {
        self.words.clear();
        self.words.resize(FIRST_STEP, 0);
        (self.arrival, self.singles, self.meets) = (None, None, false);
    }

    #[inline]
    fn step(&mut self, case: usize, operand: usize, parameters: &[u64]) {
        let meets = usize::from(std::mem::take(&mut self.meets));
        self.words.push((case | (1 + parameters.len()) << 16 | operand << 32 | meets << 48) as u64);
        self.words.extend(parameters);
        self.singles = None;
    }

    /// Runs group `number`, and returns where its parameters begin.
    #[inline]
    pub fn group(&mut self, number: usize, is_single: bool, parameters: &[u64]) -> usize {
        let case = Case::FirstGroup as usize + 2 * number;
        let first = self.singles.filter(|&first| !self.meets && usize::from(self.words[first] as u16) == case);
        first.inspect(|&first| self.words[first] += 1 << 32);
        let header = self.words.len();
        self.step(case, 0, parameters);
        self.singles = is_single.then_some(first.unwrap_or(header));
        header + 1
    }

    /// Ends the reductions of the group `number` whose parameters begin at `start`. For one block alone.
    pub fn finish(&mut self, number: usize, start: usize) {
        self.step(Case::FirstGroup as usize + 2 * number + 1, start, &[]);
    }

    /// Has the threads of each block wait for each other.
    #[inline]
    pub fn sync(&mut self) {
        self.meets = true;
    }

    /// Copies a contiguous span, or zeroes it. For one block alone.
    pub fn copy(&mut self, to: &Span, from: Option<&Span>) {
        let from = from.map_or(0, |from| from.ptr.addr());
        self.step(Case::Move as usize, 0, &[to.ptr.addr(), from, to.bytes()].map(|word| word as u64));
    }

    /// Starts the tail of a stage.
    pub fn arrive(&mut self) {
        (self.arrival, self.meets) = (Some(self.words.len()), true);
        self.step(Case::Arrive as usize, 0, &[]);
    }

    /// Returns whether the tail did anything.
    fn end_tail(&mut self) -> bool {
        let arrival = self.arrival.take().expect("every stage has a tail");
        self.words[arrival] |= (self.words.len() << 32) as u64;
        self.meets = self.words.len() > arrival + 1;
        self.meets
    }

    /// Ends the tail, and starts the next stage.
    pub fn release(&mut self) {
        let has_stored = self.end_tail();
        let ticket = self.ticket();
        self.step(Case::Release as usize, has_stored.into(), &[ticket.into()]);
    }

    /// A number for blocks to wait for, which is not 0 and has not been used lately.
    pub fn ticket(&mut self) -> u32 {
        self.tickets = self.tickets.wrapping_add(1).max(1);
        self.tickets
    }

    /// Has the kernel linger after the list, which has ended and is short.
    pub fn linger(&mut self, lingering: Lingering) {
        self.words[self.ending..][..2].copy_from_slice(&[lingering.ticket.into(), lingering.mailbox.addr() as u64]);
    }

    /// Ends the last tail, which sets the flag to `count`. A list `is_one_tail` if that is all there is,
    /// for one block. Returns the position in `CAPACITIES` of the size to which the list is padded.
    pub fn end(&mut self, control: Control, count: u64, is_one_tail: bool, writes_to_host: bool) -> usize {
        let has_stored = self.end_tail();
        self.step(Case::End as usize, if writes_to_host { 2 } else { has_stored.into() }, &[0, 0]);
        self.ending = self.words.len() - 2;
        let start = FIRST_STEP + usize::from(is_one_tail);
        self.words[..FIRST_STEP].copy_from_slice(&[
            control.counters.addr() as u64,
            control.flag.addr() as u64,
            count,
            start as u64,
        ]);
        let size =
            CAPACITIES.iter().position(|&capacity| capacity >= self.words.len()).expect("the list was kept short");
        self.words.resize(CAPACITIES[size], 0);
        size
    }
}
