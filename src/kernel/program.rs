//! Everything about a kernel that is the same at every launch. It is built once and never freed.

use std::hash::{Hash, Hasher};

use super::bounds::{Accessors, Bounds};
use super::cpu::Code;
use super::facts::{self, Access};
use super::ir::{Check, Ir, Role, Statement, Type, walk};

/// How a program's work is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The body runs once.
    Single,
    /// The body runs for each index of the range.
    Items,
}

/// The largest element that can be reduced, so that a block's lanes fit in a GPU's shared memory.
const MAX_REDUCED_BYTES: usize = 128;

/// A kernel's IR, what follows from it, and its code for the CPU. Programs are equal by address.
#[derive(Debug)]
pub struct Program {
    /// How its work is divided.
    pub kind: Kind,
    /// How many axes its range has; none for a single task.
    pub dimensions: usize,
    /// Its body.
    pub ir: Ir,
    /// What it does with each of `ir.accessors`.
    pub accesses: Vec<Access>,
    /// A bound on the operations of one item, unless the data decides how long a loop runs.
    pub operations: Option<u64>,
    /// Why it cannot run, if it cannot.
    pub(super) refusal: Option<&'static str>,
    /// Whether it can fault other than by an accessor's index.
    pub(super) has_other_checks: bool,
    pub(super) bounds: Bounds,
    pub(super) code: Code,
}

impl Program {
    pub(super) fn new(kind: Kind, dimensions: usize, ir: Result<Ir, &'static str>, code: Code) -> Self {
        let (ir, refusal) = match ir.and_then(within_limits) {
            Ok(ir) => (ir, None),
            Err(reason) => (Ir::default(), Some(reason)),
        };
        let (accesses, operations) = (facts::accesses(&ir, dimensions), facts::operations(&ir));
        let mut has_other_checks = false;
        let operators = ir.accessors.iter().filter_map(|accessor| Some(&accessor.fold.as_ref()?.combined.0));
        for block in operators.chain([&ir.body]) {
            walk(block, false, &mut |statement, _| {
                has_other_checks |= matches!(statement, Statement::Check(Check::That(..) | Check::Below(.., None)));
            });
        }
        Self { kind, dimensions, accesses, operations, refusal, has_other_checks, bounds: Bounds::of(&ir), ir, code }
    }

    /// Whether it has a reduction.
    #[inline]
    pub fn reduces(&self) -> bool {
        !self.code.folders.is_empty()
    }
}

fn within_limits(ir: Ir) -> Result<Ir, &'static str> {
    let mut reductions = ir.accessors.iter().filter(|accessor| accessor.role == Role::Reduction);
    if ir.accessors.len() > Accessors::BITS as usize {
        Err("a kernel can capture at most 64 accessors")
    } else if reductions.any(|accessor| Type::from(accessor.element).size() > MAX_REDUCED_BYTES) {
        Err("the element of a reduction can have at most 128 bytes: use several reductions, or atomics")
    } else if ir.captures.iter().map(|(_, ty)| ty.size()).sum::<usize>() > 2048 {
        Err("a kernel can capture at most 2048 bytes of values: put large arrays in a buffer")
    } else {
        Ok(ir)
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
impl Eq for Program {}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
