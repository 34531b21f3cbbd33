//! The `jacobi` example: its grid, and its graph.

#[path = "../../graph-examples/jacobi.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

use crate::{ANY, SEVERAL, on_ranks};

#[test]
fn the_grid_has_the_serial_loops_bits_on_any_number_of_ranks() {
    on_ranks(ANY, |world, queue| {
        // The smaller grid has tiles of a single row.
        for (n, steps) in [(5, 10), (23, 30)] {
            let (grid, residual) = example::solve(queue, world, n, steps)?;
            assert!(residual > 0.0 && (world.rank() > 0 || example::is_right(&grid, n, steps)));
        }
        Ok(())
    });
}

#[test]
fn no_edge_orders_the_interior_against_the_halo_exchange() {
    on_ranks(SEVERAL, |world, queue| {
        let tile = example::Tile::new(40, world.size(), world.rank())?;
        let (old, new) = (tile.buffer(queue)?, tile.buffer(queue)?);
        tile.step(queue, world, &old, &new)?;
        let dag = queue.dag();
        let (interior, borders) = (dag.find("interior").unwrap(), dag.find_all("border"));
        let [sends, receives] = ["send", "receive"].map(|kind| dag.find_all(kind));
        assert_eq!((sends.len(), receives.len()), (4, 4));
        assert!(sends.iter().chain(&receives).all(|&message| dag.is_concurrent(message, interior)), "{}", dag.to_dot());
        let awaited = receives.iter().filter(|&&receive| borders.iter().any(|&border| dag.is_ordered(receive, border)));
        let neighbours = if world.size() == 4 || (world.size(), world.rank()) == (3, 1) { 2 } else { 1 };
        assert_eq!(awaited.count(), neighbours, "{}", dag.to_dot());
        Ok(())
    });
}
