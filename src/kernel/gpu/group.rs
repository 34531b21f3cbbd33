//! The statements of a work-group as C++, for one block.
//!
//! Outside its phases every thread runs the group's statements alike, on variables of its own.
//! Invariant: there, each access to memory that the block may change is followed by a barrier, and
//! only one thread makes a change.

use super::body::Writer;
use super::types;
use crate::kernel::ir::{Check, Expr, Id, Phase, Place, Role, Root, Statement, Type, walk};

impl Writer<'_> {
    fn is_common(&self, place: &Place) -> bool {
        match place.root {
            Root::Value(id) => self.shared.contains(&id),
            Root::Element(accessor, _) => self.pieces.program.accesses[accessor].role != Role::Read,
        }
    }

    /// Has the threads share out the innermost elements of the array `to`, each taking `value`, in which `k` is its number.
    fn spread(&mut self, to: Id, element: &Type, count: usize, value: &str) {
        let (name, threads) = (types::name(element), self.pieces.variant.group_threads(self.pieces.program));
        self.line(format_args!(
            "for (u32 k = threadIdx.x; k < {count}; k += {threads}) (({name}*)&v{to})[k] = {value};"
        ));
    }

    /// Writes a statement that is outside any phase, unless it needs nothing special.
    pub(super) fn as_group(&mut self, statement: &Statement) -> bool {
        let values = &self.pieces.program.ir.values;
        match statement {
            Statement::Define(id) => match &values[*id].expr {
                Expr::Variable if self.shared.contains(id) => {
                    self.line(format_args!("__shared__ {} v{id};", types::name(self.ty(*id))));
                    return true;
                }
                Expr::Snapshot(place) => {
                    let (mut element, mut count) = (self.ty(*id), 1);
                    while let Type::Array(inner, len) = element {
                        (element, count) = (inner, count * len);
                    }
                    self.line(format_args!("__shared__ {} v{id};", types::name(self.ty(*id))));
                    self.spread(
                        *id,
                        element,
                        count,
                        &format!("((const {}*)&{})[k]", types::name(element), self.place(place)),
                    );
                }
                Expr::Load(place) if self.is_common(place) => self.define(*id),
                Expr::Atomic(..) => {
                    let name = types::name(self.ty(*id));
                    self.line(format_args!("{name}* const once{id} = ({name}*)sy_shared<8>();"));
                    self.line("if (threadIdx.x == 0) {");
                    self.define(*id);
                    self.line(format_args!("*once{id} = v{id}; }}"));
                    self.line(format_args!("__syncthreads(); const {name} v{id} = *once{id};"));
                }
                _ => return false,
            },
            Statement::Store(place, value) if self.is_common(place) => {
                let (mut repeated, mut count) = (*value, 1);
                while let Expr::Repeat(inner) = values[repeated].expr {
                    (repeated, count) = (inner, count * self.ty(repeated).parts());
                }
                match place.root {
                    Root::Value(to) if place.path.is_empty() => {
                        self.spread(to, self.ty(repeated), count, &format!("v{repeated}"))
                    }
                    _ => self.line(format_args!("if (threadIdx.x == 0) {} = v{value};", self.place(place))),
                }
            }
            _ => return false,
        }
        self.line("__syncthreads();");
        true
    }

    /// The threads take the phase's items in turns. A fault ends the group for all of them, at the barrier.
    pub(super) fn phase(&mut self, Phase { local, global, body }: &Phase) {
        let (program, variant, number) = (self.pieces.program, self.pieces.variant, local[0]);
        let bounds = |id: Id| match program.ir.values[id].expr {
            Expr::Counter { start, end, .. } => (start, end),
            _ => unreachable!("a phase has counters"),
        };
        // A group's items are numbered by its full shape, which is a constant, even where the range cuts it short.
        let (word, extents): (_, Vec<_>) = match global.len() {
            0 => ("u64", local.iter().map(|&id| format!("v{}", bounds(id).1)).collect()),
            axes => ("u32", variant.group[3 - axes..].iter().map(u16::to_string).collect()),
        };
        let (total, threads) = (extents.join(" * "), variant.group_threads(program));
        self.line(format_args!("bool failed{number} = false;"));
        // Unrolling puts several items' loads in flight, but a phase that loads nothing is often short.
        let mut loads = false;
        walk(body, true, &mut |statement, _| loads |= matches!(statement, Statement::Check(Check::Element(..))));
        self.line(if loads { "#pragma unroll 4" } else { "#pragma unroll 1" });
        self.line(format_args!("for ({word} turn = 0; turn < {total}; turn += {threads}) {{"));
        self.line(format_args!("{word} rest = turn + threadIdx.x % {threads};"));
        self.line(format_args!("if (rest >= {total}) continue;"));
        for (axis, id) in local.iter().enumerate().rev() {
            let extent = &extents[axis];
            self.line(if axis == 0 {
                format!("const u64 v{id} = rest;")
            } else {
                format!("const u64 v{id} = rest % {extent}; rest /= {extent};")
            });
        }
        for (&global, &local) in global.iter().zip(local) {
            self.line(format_args!("if (v{local} >= v{}) continue;", bounds(local).1));
            self.line(format_args!("const u64 v{global} = v{} + v{local};", bounds(global).0));
        }
        let exit = std::mem::replace(&mut self.exit, format!("failed{number} = true; goto barrier{number};"));
        self.uniform = false;
        self.nested("", body, "}");
        self.uniform = true;
        if variant.may_fault(program) {
            self.line(format_args!("barrier{number}: if (__syncthreads_or(failed{number})) {exit}"));
        } else {
            self.line("__syncthreads();");
        }
        self.exit = exit;
    }
}
