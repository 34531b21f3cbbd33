//! The MPI communicators that are lent to the user's tasks: one for each world.

use std::sync::Arc;
#[cfg(feature = "mpi")]
use std::sync::Weak;

use super::group::Group;
#[cfg(feature = "mpi")]
use super::transport::mpi::Communicator;
use crate::model::Result;

/// Empty where the ranks are threads.
#[derive(Default)]
pub struct Communicators {
    #[cfg(feature = "mpi")]
    all: Vec<(Weak<Group>, u32, Communicator)>,
}

#[cfg(feature = "mpi")]
impl Communicators {
    pub fn of(group: &Arc<Group>, communicator: Communicator) -> Self {
        Self { all: vec![(Arc::downgrade(group), group.context, communicator)] }
    }

    /// The communicator of a group that is still held.
    pub fn get(&self, context: u32) -> &Communicator {
        &self.all.iter().find(|(_, own, _)| *own == context).expect("each world of an MPI job has a communicator").2
    }
}

impl Communicators {
    /// Makes the communicator of `child`, together with all ranks of the parent, and frees those whose
    /// groups are gone. It blocks.
    #[cfg_attr(not(feature = "mpi"), expect(unused_variables))]
    pub fn split(&mut self, parent: u32, child: &Arc<Group>) -> Result<()> {
        #[cfg(feature = "mpi")]
        {
            let communicator = self.get(parent).split(child.members[0], child.rank)?;
            self.all.retain(|(group, ..)| group.strong_count() > 0);
            self.all.push((Arc::downgrade(child), child.context, communicator));
        }
        Ok(())
    }
}
