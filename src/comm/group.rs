//! The ranks of one world, among those of the job.

use std::sync::atomic::{AtomicU32, Ordering};

/// An ordered set of ranks, whose messages match no other group's.
#[derive(Debug)]
pub struct Group {
    /// Differs between any two groups that share a rank.
    pub context: u32,
    /// This rank's number in the group.
    pub rank: usize,
    /// Each member's rank in the job.
    pub members: Box<[usize]>,
    collectives: AtomicU32,
}

impl Group {
    /// Every rank of a job.
    pub fn whole(rank: usize, size: usize) -> Self {
        Self { context: 0, rank, members: (0..size).collect(), collectives: AtomicU32::new(0) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The number of the next collective, which is the same on every member.
    #[inline]
    pub fn next_collective(&self) -> u32 {
        self.collectives.fetch_add(1, Ordering::Relaxed)
    }

    /// The members that chose this rank's colour, ordered by key and then by rank.
    ///
    /// `choices` holds each member's colour, its key, and the first context that it has not used.
    pub fn split(&self, choices: &[[usize; 3]]) -> Self {
        let mut ranks: Vec<_> = (0..self.size()).filter(|&rank| choices[rank][0] == choices[self.rank][0]).collect();
        ranks.sort_by_key(|&rank| choices[rank][1]);
        Self {
            context: choices.iter().map(|choice| choice[2] as u32).fold(0, u32::max),
            rank: ranks.iter().position(|&rank| rank == self.rank).expect("a rank has its own colour"),
            members: ranks.iter().map(|&rank| self.members[rank]).collect(),
            collectives: AtomicU32::new(0),
        }
    }
}
