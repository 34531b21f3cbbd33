//! The IR under construction, which belongs to the thread that runs a twin.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Handle;
use crate::kernel::ir::{Block, Check, Expr, Id, Ir, Statement, Type, Value};

/// A point where paths meet, each bringing a value.
#[derive(Default)]
pub(super) struct Join {
    /// Where they put it, unless it is `()`.
    pub variable: Option<Id>,
    pub inputs: Vec<Id>,
    pub reached: bool,
}

#[derive(Default)]
pub(in crate::kernel) struct Recorder {
    pub ir: Ir,
    /// How many words the captures declared so far take.
    pub words: usize,
    pub(super) handles: Vec<Handle>,
    pub(super) joins: Vec<Join>,
    /// How many helper functions are being inlined.
    pub(super) calls: usize,
    /// The blocks that enclose `ir.body`, which is the one being written.
    outer: Vec<Block>,
}

thread_local! {
    /// Empty outside `record`. Having no destructor, it still serves those of other variables.
    static RECORDER: RefCell<ManuallyDrop<Recorder>> = RefCell::default();
}

pub(in crate::kernel) fn with<R>(f: impl FnOnce(&mut Recorder) -> R) -> R {
    RECORDER.with_borrow_mut(|recorder| f(recorder))
}

/// Runs `twin` and returns what it did, or why no device can do that.
pub(in crate::kernel) fn record(twin: &mut dyn FnMut()) -> Result<Ir, &'static str> {
    let interrupted = with(std::mem::take);
    let outcome = catch_unwind(AssertUnwindSafe(twin));
    let ir = with(|recorder| std::mem::replace(recorder, interrupted)).ir;
    match outcome.map_err(|payload| payload.downcast::<Refusal>()) {
        Ok(()) => Ok(ir),
        Err(Ok(refusal)) => Err(refusal.0),
        Err(Err(panic)) => resume_unwind(panic),
    }
}

struct Refusal(&'static str);

/// Gives up on a kernel that type-checks but cannot be expressed.
pub(in crate::kernel) fn refuse(reason: &'static str) -> ! {
    resume_unwind(Box::new(Refusal(reason)))
}

pub(in crate::kernel) fn push(statement: Statement) {
    with(|recorder| recorder.ir.body.push(statement));
}

/// Makes a value that some statement other than `Define` brings into scope.
pub(in crate::kernel) fn reserve(ty: Type, expr: Expr) -> Id {
    with(|recorder| {
        recorder.ir.values.push(Value { ty, expr });
        recorder.ir.values.len() - 1
    })
}

pub(in crate::kernel) fn define(ty: Type, expr: Expr) -> Id {
    let id = reserve(ty, expr);
    push(Statement::Define(id));
    id
}

pub(in crate::kernel) fn index_constant(index: usize) -> Id {
    define(Type::INDEX, Expr::Constant(index as u64))
}

pub(super) fn type_of(id: Id) -> Type {
    with(|recorder| recorder.ir.values[id].ty.clone())
}

pub(super) fn bits_of(id: Id) -> Option<u64> {
    with(|recorder| if let Expr::Constant(bits) = recorder.ir.values[id].expr { Some(bits) } else { None })
}

pub(super) fn check_that(condition: Id, message: &'static str) {
    let message = with(|recorder| {
        recorder.ir.messages.push(message);
        recorder.ir.messages.len() - 1
    });
    push(Statement::Check(Check::That(condition, message)));
}

/// Starts a nested block.
pub(in crate::kernel) fn open() {
    with(|recorder| recorder.outer.push(std::mem::take(&mut recorder.ir.body)));
}

/// Ends the innermost block, and returns it.
pub(in crate::kernel) fn close() -> Block {
    with(|recorder| std::mem::replace(&mut recorder.ir.body, recorder.outer.pop().expect("a block is open")))
}
