//! How the items of a range, taken in row-major order, are dealt to lanes and tiles.
//!
//! This fixes the reduction tree, so it depends on the number of items and on nothing else. In a
//! tile, lane `t` folds items `t`, `t + LANES`, and so on, starting from the identity. Then lane `t`
//! takes in lane `t + LANES / 2`, and so on by halves. The tiles' results are the items of one more tile.

/// The lanes of a tile, and so the threads of a GPU block.
pub const LANES: usize = 256;

/// The shape of the tree for some number of items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// How many items each lane of a full tile has. It is a power of two.
    pub depth: usize,
    /// How many tiles there are: at least one. The tree has at most 8192.
    pub tiles: usize,
}

impl Tiling {
    /// Tiles stay shallow until there are enough to fill a GPU, and deepen again before there are
    /// too many for one block to finish the tree quickly.
    #[inline]
    pub fn of(items: usize) -> Self {
        let rows = items.div_ceil(LANES).max(1);
        let depth = (1usize << (rows / 512).clamp(1, 8).ilog2()).max(rows.div_ceil(8192).next_power_of_two());
        Self { depth, tiles: (rows + depth - 1) >> depth.ilog2() }
    }

    /// How many items a full tile has.
    #[inline]
    pub fn tile_items(self) -> usize {
        self.depth * LANES
    }

    /// The room for one reduction's partial results, which have `size` bytes each.
    #[inline]
    pub(super) fn partial_bytes(self, size: usize) -> usize {
        (self.tiles * size).next_multiple_of(64)
    }
}
