//! Hands each released instruction to whoever runs it. Everything here happens under the rank's lock.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use crossbeam::utils::CachePadded;

use super::accounts::Accounts;
use super::host::{HostQueue, Hosts};
use super::lane::Lanes;
use super::pool::{Pool, PoolQueue};
use super::schedule::Schedule;
use super::wait::Waiters;
use super::{AccountId, Executor, Target};
use crate::model::Id;
use crate::plan::{Edge, Instruction, Label, Reason};

/// The most spent boxes that are kept for later instructions.
const SPARE_BOXES: usize = 8192;

pub struct Dispatch {
    pub schedule: Schedule,
    pub accounts: Accounts,
    pub lanes: Lanes,
    /// How many instructions have finished.
    pub retired: u64,
    /// What `retired` was when a submitter last gave up waiting for room.
    pub stalled_at: Option<u64>,
    pub(super) pool: PoolQueue,
    pub(super) hosts: HostQueue,
    pub(super) waiters: Waiters,
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spare: Vec<Box<Instruction>>,
}

impl Dispatch {
    pub(super) fn new(
        executor: &Weak<Executor>,
        pool: &Arc<Pool>,
        hosts: &Arc<Hosts>,
        lanes_changed: &Arc<CachePadded<AtomicU64>>,
    ) -> Self {
        Self {
            schedule: Schedule::default(),
            accounts: Accounts::default(),
            lanes: Lanes::new(lanes_changed.clone()),
            retired: 0,
            stalled_at: None,
            pool: PoolQueue::new(executor, pool),
            hosts: HostQueue::new(executor, hosts),
            waiters: Waiters::default(),
            spare: Vec::new(),
        }
    }

    /// Moves `instruction` into a box, without allocating in the steady state. It leaves a spent one.
    #[inline]
    pub fn boxed(&mut self, instruction: &mut Instruction) -> Box<Instruction> {
        let mut spare = self.spare.pop().unwrap_or_else(|| Box::new(Instruction::new(Label::here("spent"))));
        spare.take_over(instruction);
        spare
    }

    /// Adds a planned instruction to the graph, and hands it on if it can start.
    #[inline]
    pub fn add(
        &mut self,
        mut instruction: Box<Instruction>,
        target: Target,
        account: Option<AccountId>,
        edges: &[Edge],
    ) {
        if let Some(account) = account {
            self.accounts.get(account).pending += 1;
        }
        if let Some(exchange) = &mut instruction.exchange {
            exchange.announce(instruction.id, &instruction.label);
            self.lanes.notify(exchange.lane(), true);
        }
        for edge in edges.iter().filter(|edge| edge.reason == Reason::WriteAfterRead) {
            if let Target::Lane { index, in_order: false } = self.schedule.node(edge.from).target {
                self.lanes.urge(index, edge.from);
            }
        }
        self.schedule.add(instruction, target, account, edges);
        self.hand_on(true);
    }

    pub fn is_pending(&self, id: Id) -> bool {
        self.schedule.get(id).is_some()
    }

    #[inline]
    pub(super) fn remove(&mut self, instruction: Box<Instruction>) {
        let id = instruction.id;
        if let Some(account) = self.schedule.node(id).account {
            self.accounts.retire(account, &instruction);
            self.waiters.count(account, id.serial);
        }
        self.schedule.remove(id);
        self.retired += 1;
        if self.spare.len() < SPARE_BOXES {
            self.spare.push(instruction);
        }
    }

    /// Acts on a batch of retirements.
    #[inline]
    pub(super) fn settle(&mut self) {
        self.hand_on(false);
        self.waiters.release_satisfied(&self.schedule, self.retired);
    }

    #[inline]
    fn hand_on(&mut self, just_submitted: bool) {
        while let Some(node) = self.schedule.next_released() {
            let mut take = || node.instruction.take().expect("an instruction is released once");
            match node.target {
                Target::Lane { index, .. } => self.lanes.push(index, take()),
                Target::Pool => {
                    node.instruction.iter().for_each(|instruction| self.pool.push(instruction, just_submitted))
                }
                Target::Host => {
                    self.hosts.push(take());
                    continue;
                }
                Target::Guard => continue,
            }
            self.waiters.wake_sleepers();
        }
    }
}
