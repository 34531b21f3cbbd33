//! The pending instructions and their edges: who may start, and who has failed. No thread, no lock.
//!
//! An instruction is released when all that it follows has finished, or has been released to the same
//! in-order lane. One that has failed still waits its turn, so that order stays transitive.

use smallvec::SmallVec;

use super::AccountId;
use crate::model::{Error, Id};
use crate::plan::{Edge, Instruction, Label, Reason};

/// Who runs an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Lane {
        index: u32,
        in_order: bool,
    },
    /// The CPU's cores.
    Pool,
    /// A thread that may block.
    Host,
    /// The user's thread, which asked for a guard.
    Guard,
}

/// What a successor is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Released,
    Finished,
}

#[derive(Clone, Copy)]
struct Successor {
    slot: u32,
    until: Until,
    /// It needs this one's values, and so shares its failure.
    inherits: bool,
}

pub struct Node {
    serial: u64,
    pub target: Target,
    pub account: Option<AccountId>,
    pub released: bool,
    /// How many predecessors hold it back.
    waiting: u32,
    /// The first failure among the values that it needs.
    pub failure: Option<Error>,
    successors: SmallVec<[Successor; 4]>,
    /// Kept here until it is released.
    pub instruction: Option<Box<Instruction>>,
    pub kind: &'static str,
    pub location: &'static std::panic::Location<'static>,
}

#[derive(Default)]
pub struct Schedule {
    nodes: slab::Slab<Node>,
    last_serial: u64,
    /// Instructions that have been released and not yet taken, in order.
    released: std::collections::VecDeque<u32>,
    stack: Vec<u32>,
}

impl Schedule {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn last_serial(&self) -> u64 {
        self.last_serial
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&Node> {
        self.nodes.get(id.slot as usize).filter(|node| node.serial == id.serial)
    }

    #[inline]
    pub fn node(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id.slot as usize]
    }

    /// The id of the instruction that is added next.
    #[inline]
    pub fn reserve(&mut self) -> Id {
        self.last_serial += 1;
        Id { serial: self.last_serial, slot: self.nodes.vacant_key() as u32 }
    }

    #[inline]
    pub fn add(
        &mut self,
        mut instruction: Box<Instruction>,
        target: Target,
        account: Option<AccountId>,
        edges: &[Edge],
    ) {
        let Id { serial, slot } = instruction.id;
        let mut failure = instruction.failure.take();
        let mut waiting = 0;
        for edge in edges {
            let earlier = self.node(edge.from);
            let inherits = edge.reason == Reason::ReadAfterWrite;
            if inherits && failure.is_none() {
                failure.clone_from(&earlier.failure);
            }
            match earlier.successors.last_mut() {
                Some(last) if last.slot == slot => last.inherits |= inherits,
                _ => {
                    let queued = earlier.target == target && matches!(target, Target::Lane { in_order: true, .. });
                    let until = if queued { Until::Released } else { Until::Finished };
                    earlier.successors.push(Successor { slot, until, inherits });
                    waiting += u32::from(!(queued && earlier.released));
                }
            }
        }
        let Label { kind, location, .. } = instruction.label;
        let (instruction, successors) = (Some(instruction), SmallVec::new());
        let node = Node {
            serial,
            target,
            account,
            released: false,
            waiting,
            failure,
            successors,
            instruction,
            kind,
            location,
        };
        let key = self.nodes.insert(node);
        debug_assert_eq!(key, slot as usize);
        if waiting == 0 {
            self.released.push_back(slot);
        }
    }

    /// Hands out the next instruction that may start. A guard's stays here, for its owner to fetch.
    #[inline]
    pub fn next_released(&mut self) -> Option<(Target, Box<Instruction>)> {
        loop {
            let slot = self.released.pop_front()?;
            self.count_down(slot, Until::Released);
            let node = &mut self.nodes[slot as usize];
            node.released = true;
            if node.target != Target::Guard {
                let mut instruction = node.instruction.take().expect("an instruction is released once");
                instruction.failure.clone_from(&node.failure);
                return Some((node.target, instruction));
            }
        }
    }

    /// Passes the failure of `id` to all that needs its values. Returns whether any of that had been
    /// released already.
    #[cold]
    pub fn spread_failure(&mut self, id: Id, error: &Error) -> bool {
        let mut overtaken = false;
        self.stack.push(id.slot);
        while let Some(slot) = self.stack.pop() {
            for successor in self.nodes[slot as usize].successors.clone() {
                let node = &mut self.nodes[successor.slot as usize];
                if successor.inherits && node.failure.is_none() {
                    node.failure = Some(error.clone());
                    overtaken |= node.released;
                    self.stack.push(successor.slot);
                }
            }
        }
        overtaken
    }

    #[inline]
    pub fn remove(&mut self, id: Id) {
        self.count_down(id.slot, Until::Finished);
        self.nodes.remove(id.slot as usize);
    }

    #[inline]
    fn count_down(&mut self, slot: u32, event: Until) {
        for index in 0..self.nodes[slot as usize].successors.len() {
            let successor = self.nodes[slot as usize].successors[index];
            if successor.until == event {
                let node = &mut self.nodes[successor.slot as usize];
                node.waiting -= 1;
                if node.waiting == 0 && !node.released {
                    self.released.push_back(successor.slot);
                }
            }
        }
    }

    /// Adds to `group`, whose members are released, the instructions for the same target that wait for
    /// members alone and that `fits` accepts. They must retire after the members before them.
    #[expect(clippy::vec_box, reason = "instructions keep their boxes")]
    pub fn absorb(
        &mut self,
        group: &mut Vec<Box<Instruction>>,
        most: usize,
        fits: impl Fn(&[Box<Instruction>], &Instruction) -> bool,
    ) {
        // Each successor of a member, with the number of members that it waits for.
        let mut candidates = SmallVec::<[(u32, u32); 16]>::new();
        while group.len() < most {
            let newest = &self.nodes[group[group.len() - 1].id.slot as usize];
            for successor in newest.successors.iter().take(8) {
                match candidates.iter_mut().find(|(slot, _)| *slot == successor.slot) {
                    Some((_, members)) => *members += 1,
                    None => candidates.push((successor.slot, 1)),
                }
            }
            let can_join = |&(slot, members): &(u32, u32)| {
                let node = &self.nodes[slot as usize];
                (node.target, node.waiting, &node.failure) == (newest.target, members, &None)
                    && node.instruction.as_ref().is_some_and(|instruction| fits(group, instruction))
            };
            let Some(position) = candidates.iter().position(can_join) else { return };
            let node = &mut self.nodes[candidates.remove(position).0 as usize];
            node.released = true;
            group.extend(node.instruction.take());
        }
    }

    /// Whether `from` is, or leads to, an instruction no later than serial `last` for which `wanted`
    /// holds. A search that grows long is answered with yes.
    pub fn leads_to(&self, from: Id, last: u64, wanted: impl Fn(u64, &Node) -> bool) -> bool {
        let mut seen = SmallVec::<[u32; 64]>::new();
        seen.extend(self.get(from).map(|_| from.slot));
        for next in 0.. {
            let Some(&slot) = seen.get(next) else { break };
            let node = &self.nodes[slot as usize];
            if node.serial > last {
                continue;
            }
            if wanted(node.serial, node) || seen.len() + node.successors.len() > seen.inline_size() {
                return true;
            }
            for successor in &node.successors {
                if !seen.contains(&successor.slot) {
                    seen.push(successor.slot);
                }
            }
        }
        false
    }

    /// The pending instructions that are waiting for no other, oldest first.
    pub fn started(&self) -> Vec<&Node> {
        let mut nodes: Vec<_> = self.nodes.iter().map(|(_, node)| node).filter(|node| node.released).collect();
        nodes.sort_unstable_by_key(|node| node.serial);
        nodes
    }
}
