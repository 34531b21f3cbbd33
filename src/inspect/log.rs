//! A bounded record of what a queue planned.
//!
//! The executor forgets an instruction when it finishes, and never sees an edge to one that had. So
//! the graph for users is rebuilt from this record, by the planner's own rules with nothing finished.

use std::collections::HashMap;

use petgraph::graph::{DiGraph, NodeIndex};

use super::{Dag, DagEdge, DagNode};
use crate::model::{Id, Mode, Region, Space};
use crate::plan::{History, Instruction, Label, Work};

struct Use {
    buffer: u64,
    space: Space,
    region: Region,
    mode: Mode,
}

struct BufferFacts {
    name: String,
    extent: [usize; 3],
    dimensions: usize,
}

pub struct Log {
    entries: Vec<(Label, Vec<Use>)>,
    buffers: HashMap<u64, BufferFacts>,
    /// How many more commands it takes.
    room: usize,
}

impl Log {
    pub fn new(commands: usize) -> Self {
        Self { entries: Vec::new(), buffers: HashMap::new(), room: commands }
    }

    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    #[cold]
    pub fn record(&mut self, instruction: &Instruction) {
        let spaces = || instruction.operands.iter().map(|operand| operand.space == Space::HOST);
        let transfer = match instruction.work {
            Work::Zero => Some("zero"),
            Work::Transfer { .. } => {
                Some(spaces().position(|on_host| on_host).map_or("peer copy", |side| ["download", "upload"][side]))
            }
            _ => None,
        };
        let label = instruction.label.clone();
        let label = transfer.map_or(label, |kind| Label { kind, name: None, location: instruction.label.location });
        self.room -= usize::from(transfer.is_none() && self.has_room());

        let uses = instruction.operands.iter().enumerate().map(|(slot, operand)| {
            let storage = operand.storage();
            self.buffers.entry(storage.number).or_insert_with(|| BufferFacts {
                name: storage.name.lock().clone().unwrap_or_else(|| format!("buffer {}", storage.number)),
                extent: storage.extent,
                dimensions: storage.dimensions,
            });
            let (region, mode) = (instruction.region(slot), instruction.bindings[slot].mode);
            Use { buffer: storage.number, space: operand.space, region, mode }
        });
        let uses = uses.collect();
        self.entries.push((label, uses));
    }

    pub fn dag(&self) -> Dag {
        let mut graph = DiGraph::new();
        let mut histories = HashMap::new();
        for (label, uses) in &self.entries {
            let describe = |used: &Use| {
                let buffer = &self.buffers[&used.buffer];
                (buffer.name.clone(), used.region.display(buffer.dimensions).to_string())
            };
            let node = graph.add_node(DagNode {
                kind: label.kind,
                name: label.name.as_deref().map(str::to_owned),
                location: label.location,
                reads: uses.iter().filter(|used| used.mode.keeps()).map(describe).collect(),
                writes: uses.iter().filter(|used| used.mode.writes()).map(describe).collect(),
            });
            for used in uses {
                let buffer = &self.buffers[&used.buffer];
                let mut edges = Vec::<(Id, _, Region)>::new();
                let history = histories.entry((used.buffer, used.space)).or_insert_with(|| History::new(buffer.extent));
                let id = Id { serial: node.index() as u64, slot: 0 };
                history.access(
                    id,
                    &used.region,
                    used.mode,
                    |_| true,
                    |from, reason, part| {
                        let joins = |region: &Region| region.hull(part).len() == region.len() + part.len();
                        match edges.iter_mut().rev().find(|edge| (edge.0, edge.1) == (from, reason)) {
                            Some((.., region)) if joins(region) => *region = region.hull(part),
                            _ => edges.push((from, reason, *part)),
                        }
                    },
                );
                for (from, reason, region) in edges {
                    let range = region.display(buffer.dimensions).to_string();
                    graph.add_edge(
                        NodeIndex::new(from.serial as usize),
                        node,
                        DagEdge { buffer: buffer.name.clone(), range, reason },
                    );
                }
            }
        }
        Dag::new(graph, !self.has_room())
    }
}
