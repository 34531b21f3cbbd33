//! The lines of a program that submit instructions, and running totals for each. These take no more
//! room however long the program runs.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;
use std::panic::Location;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dag::{Class, file_name};
use crate::device::Device;
use crate::model::Space;
use crate::model::timeline::Lap;
use crate::plan::Label;

/// Past so many sites new names are ignored, and past so many rows, new combinations of sites.
const MOST: usize = 4096;

pub type SiteId = NonZeroU32;

pub struct Site {
    pub rank: usize,
    pub label: Label,
    pub class: Class,
    pub device: Option<Device>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    Alone,
    Fused,
    Batch,
}

/// What ran together, in the order of the sites' first use, and how.
pub type RowKey = (SmallVec<[SiteId; 4]>, Manner);

pub struct Row {
    pub instructions: u64,
    pub bytes: u64,
    /// The time in which any of it was running, up to the stretch that may still grow.
    closed: Duration,
    closed_at: Option<Instant>,
    open: (Instant, Instant),
}

type SiteKey = (usize, &'static Location<'static>, &'static str, Option<Cow<'static, str>>, Option<Space>);

#[derive(Default)]
pub struct Sites {
    pub all: Vec<Site>,
    ids: FxHashMap<SiteKey, SiteId>,
    pub rows: FxHashMap<RowKey, Row>,
}

impl Sites {
    /// Counts an instruction, and returns its site.
    pub fn count(&mut self, rank: usize, label: Label, class: Class, device: Option<&Device>, bytes: u64) -> SiteId {
        let mut key = (rank, label.location, label.kind, label.name, device.map(Device::space));
        if self.all.len() >= MOST && !self.ids.contains_key(&key) {
            key.3 = None;
        }
        let id = *self.ids.entry(key).or_insert_with_key(|(_, _, _, name, _)| {
            let label = Label { name: name.clone(), kind: label.kind, location: label.location };
            self.all.push(Site { rank, label, class, device: device.cloned(), count: 0, bytes: 0 });
            SiteId::new(self.all.len() as u32).expect("one was just added")
        });
        let site = &mut self.all[id.get() as usize - 1];
        site.count += 1;
        site.bytes += bytes;
        id
    }

    pub fn get(&self, id: SiteId) -> &Site {
        &self.all[id.get() as usize - 1]
    }

    /// Adds a lap to its row, and returns the row's key.
    pub fn add(&mut self, lap: &Lap) -> RowKey {
        let mut sites: SmallVec<_> = lap.notes.iter().map(|note| note.site).collect();
        sites.sort_unstable();
        sites.dedup();
        let together = if lap.is_batch { Manner::Batch } else { Manner::Fused };
        let mut key = (sites, if lap.notes.len() > 1 { together } else { Manner::Alone });
        if self.rows.len() >= MOST && !self.rows.contains_key(&key) {
            key.0.truncate(1);
        }
        let new =
            Row { instructions: 0, bytes: 0, closed: Duration::ZERO, closed_at: None, open: (lap.start, lap.end) };
        let row = self.rows.entry(key.clone()).or_insert(new);
        if lap.counts {
            row.instructions += lap.notes.len() as u64;
            row.bytes += lap.notes.iter().map(|note| note.bytes).sum::<u64>();
        }
        if lap.start > row.open.1 {
            (row.closed, row.closed_at, row.open) = (row.time(), Some(row.open.1), (lap.start, lap.end));
        }
        let start = row.closed_at.map_or(lap.start, |closed_at| closed_at.max(lap.start));
        row.open = (row.open.0.min(start), row.open.1.max(lap.end));
        key
    }

    /// `scale`, `fused: scale + sum` or `batch: scale + sum`.
    pub fn title(&self, (sites, manner): &RowKey) -> String {
        let mut names: Vec<_> = sites.iter().take(6).map(|&site| self.get(site).to_string()).collect();
        names.extend((sites.len() > names.len()).then(|| format!("{} more", sites.len() - names.len())));
        let names = names.join(" + ");
        match manner {
            Manner::Alone => names,
            Manner::Fused => format!("fused: {names}"),
            Manner::Batch => format!("batch: {names}"),
        }
    }
}

impl Row {
    pub fn time(&self) -> Duration {
        self.closed + (self.open.1 - self.open.0)
    }
}

/// The command's name, or else its kind and its line.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Label { kind, name, location } = &self.label;
        match name {
            Some(name) => name.chars().try_for_each(|c| write!(f, "{}", if c.is_control() { ' ' } else { c })),
            None => write!(f, "{kind} {}:{}", file_name(location), location.line()),
        }
    }
}
