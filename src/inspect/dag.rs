//! The dependency graph as users see it.

use std::fmt;
use std::panic::Location;

use petgraph::algo::has_path_connecting;
use petgraph::dot::Dot;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::plan::Reason;

/// A command, or a transfer that the planner inserted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DagNode {
    /// The handler's method, such as `parallel_for`; or `upload`, `download`, `peer copy` or `zero`.
    pub kind: &'static str,
    /// What `Command::named` called it.
    pub name: Option<String>,
    /// The `submit` that made it.
    pub location: &'static Location<'static>,
    /// The buffers and ranges whose values it needs.
    pub reads: Vec<(String, String)>,
    /// The buffers and ranges that it may change.
    pub writes: Vec<(String, String)>,
}

/// A reason why one node must finish before another starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DagEdge {
    /// The name of the buffer that both use.
    pub buffer: String,
    /// The part that both use, in the whole buffer's coordinates: `2..5` or `[0..4, 2..5]`.
    pub range: String,
    /// What they do there.
    pub reason: Reason,
}

/// A queue's commands and their dependencies. It does not depend on what had finished when.
#[derive(Clone, Debug)]
pub struct Dag {
    graph: DiGraph<DagNode, DagEdge>,
    full: bool,
}

impl Dag {
    pub(super) fn new(graph: DiGraph<DagNode, DagEdge>, full: bool) -> Self {
        Self { graph, full }
    }

    /// The petgraph graph, with its nodes in submission order.
    pub fn graph(&self) -> &DiGraph<DagNode, DagEdge> {
        &self.graph
    }

    /// Whether the queue's record filled up, so that later commands may be missing.
    pub fn is_full(&self) -> bool {
        self.full
    }

    /// The nodes with this name, or of this kind, in submission order.
    pub fn find_all(&self, name: &str) -> Vec<NodeIndex> {
        let matches = |node: &DagNode| node.name.as_deref() == Some(name) || node.kind == name;
        self.graph.node_indices().filter(|&node| matches(&self.graph[node])).collect()
    }

    /// The first node with this name, or of this kind.
    pub fn find(&self, name: &str) -> Option<NodeIndex> {
        self.find_all(name).first().copied()
    }

    /// Whether a path leads from `earlier` to `later`.
    pub fn is_ordered(&self, earlier: NodeIndex, later: NodeIndex) -> bool {
        earlier != later && has_path_connecting(&self.graph, earlier, later, None)
    }

    /// Whether the two are free to run at the same time.
    pub fn is_concurrent(&self, a: NodeIndex, b: NodeIndex) -> bool {
        a != b && !self.is_ordered(a, b) && !self.is_ordered(b, a)
    }

    /// The graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        Dot::new(&self.graph).to_string()
    }
}

impl fmt::Display for DagNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or(self.kind);
        write!(f, "{name}\n{}:{}", self.location.file(), self.location.line())
    }
}

impl fmt::Display for DagEdge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}\n{}", self.buffer, self.range, self.reason)
    }
}
