//! The optimisations that can be turned off. None of them changes a result.

use std::fmt;
use std::str::FromStr;

use super::{Error, Result};

bitflags::bitflags! {
    /// A set of the scheduler's optimisations. It parses from a list such as `inline, fuse`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Optimisations: u8 {
        /// A tiny CPU kernel whose data is ready runs inside `submit`.
        const INLINE = 1;
        /// A run of small commands goes out together: on a GPU, as one launch.
        const BATCH = 2;
        /// Neighbouring kernels over the same items make one pass over memory.
        const FUSE = 4;
    }
}

impl FromStr for Optimisations {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let words = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
        let unknown = |word| Error::usage(format_args!("{word:?} is no optimisation: choose from {}", Self::all()));
        words.map(|word| Self::from_name(&word.to_uppercase()).ok_or_else(|| unknown(word))).collect()
    }
}

impl fmt::Display for Optimisations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        f.write_str(&names.join(","))
    }
}

/// How many of a queue's commands have finished, and how they ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// All of them, failed ones included.
    pub commands: u64,
    /// Those that ran inside `submit`.
    pub inlined: u64,
    /// Those that went out in a launch of the GPU's batch kernel, or in a packet for a CPU thread.
    pub batched: u64,
    /// Those that shared a pass over memory with another.
    pub fused: u64,
}

impl Counters {
    #[inline]
    pub(crate) fn count(&mut self, applied: Optimisations, commands: u64) {
        self.commands += commands;
        self.inlined += commands * u64::from(applied.contains(Optimisations::INLINE));
        self.batched += commands * u64::from(applied.contains(Optimisations::BATCH));
        self.fused += commands * u64::from(applied.contains(Optimisations::FUSE));
    }
}
