//! Work-groups and their local memory.

use syclet::prelude::*;

use crate::support::{assert_fails, on_each_device};

#[test]
fn groups_sum_by_halves_even_where_the_last_is_short() {
    on_each_device(|queue| {
        let (data, sums) = (Buffer::from_iter(0..1000u32), Buffer::<u32>::new(4));
        queue.submit(|h| {
            let (x, mut partial) = (h.read(&data), h.write(&sums));
            h.parallel_for_groups(
                1000,
                256,
                kernel!(move |group, g| {
                    let mut tile = [0; 256];
                    group.for_each_item(|i, l| tile[l] = x[i]);
                    let mut half = 128;
                    while half > 0 {
                        group.for_each(half, |l| tile[l] += tile[l + half]);
                        half /= 2;
                    }
                    partial[g] = tile[0];
                }),
            )
        })?;
        assert_eq!(sums.to_vec()?, [0..256, 256..512, 512..768, 768..1000].map(Iterator::sum::<u32>));
        Ok(())
    });
}

#[test]
fn a_phase_sees_other_cells_as_they_were_before_it() {
    on_each_device(|queue| {
        let data = Buffer::from_iter(0..1200usize);
        queue.submit(|h| {
            let mut x = h.read_write(&data);
            h.parallel_for_groups(
                1200,
                600,
                kernel!(move |group, _| {
                    let mut ring = [0; 600];
                    group.for_each_item(|i, l| ring[l] = x[i]);
                    for _ in 0..3 {
                        group.for_each_item(|_, l| ring[l] = ring[(l + 599) % 600]);
                    }
                    ring[7] = group.start();
                    group.for_each_item(|i, l| x[i] = ring[l]);
                }),
            )
        })?;
        let expected = |i: usize| i / 600 * 600 + if i % 600 == 7 { 0 } else { (i + 597) % 600 };
        assert!(data.to_vec()?.into_iter().eq((0..1200).map(expected)));
        Ok(())
    });
}

#[test]
fn a_read_that_only_looks_past_the_phase_still_sees_the_old_cell() {
    on_each_device(|queue| {
        let data = Buffer::from_iter(0..200usize);
        queue.submit(|h| {
            let mut x = h.read_write(&data);
            h.parallel_for_groups(
                200,
                200,
                kernel!(move |group, _| {
                    let (mut tile, count) = ([0; 200], 200);
                    group.for_each_item(|i, l| tile[l] = x[i]);
                    group.for_each(count, |l| {
                        tile[l] = 7;
                        let count = 0;
                        tile[l] += tile[l + count];
                    });
                    group.for_each_item(|i, l| x[i] = tile[l]);
                }),
            )
        })?;
        assert!(data.to_vec()?.into_iter().eq(7..207));
        Ok(())
    });
}

#[test]
fn a_tiled_transpose_handles_ragged_edges() {
    on_each_device(|queue| {
        let (rows, columns) = (45, 70);
        let (from, to) =
            (Buffer::from_shape([columns, rows], (0..rows * columns).collect())?, Buffer2::new([rows, columns]));
        queue.submit(|h| {
            let (a, mut b) = (h.read(&from), h.write(&to));
            h.parallel_for_groups(
                [rows, columns],
                [32, 32],
                kernel!(move |group, [_, _]| {
                    let ([top, left], [height, width]) = (group.start(), group.shape());
                    let mut tile = [[0; 33]; 32];
                    group.for_each([width, height], |[r, c]| tile[r][c] = a[[left + r, top + c]]);
                    group.for_each_item(|[i, j], [r, c]| b[[i, j]] = tile[c][r]);
                }),
            )
        })?;
        assert!(to.to_vec()?.into_iter().eq((0..rows * columns).map(|n| n % columns * rows + n / columns)));
        Ok(())
    });
}

#[test]
fn a_groups_own_statements_happen_once() {
    on_each_device(|queue| {
        let (next, tickets) = (Buffer::<u32>::new(1), Buffer3::<u32>::new([3, 4, 11]));
        let visits = Buffer3::<u32>::new([1, 2, 3]);
        queue.submit(|h| {
            let (n, mut t, mut v) = (h.atomic(&next), h.write(&tickets), h.read_write(&visits));
            h.parallel_for_groups(
                [1..3, 0..4, 1..11],
                [2, 2, 4],
                kernel!(move |group, [a, b, c]| {
                    v[[a, b, c]] += 1;
                    let ticket = n[0].fetch_add(1) + v[[a, b, c]];
                    group.for_each_item(|[i, j, k]| t[[i, j, k]] = ticket);
                }),
            )
        })?;
        assert_eq!((next.to_vec()?, visits.to_vec()?), (vec![6], vec![1; 6]));
        let tickets = tickets.to_vec()?;
        let mut sizes: Vec<_> = (1..=6).map(|ticket| tickets.iter().filter(|&&t| t == ticket).count()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [8, 8, 16, 16, 16, 16]);
        Ok(())
    });
}

#[test]
fn a_fault_in_one_item_ends_its_whole_group() {
    on_each_device(|queue| {
        let data = Buffer::from(vec![1; 99]);
        let event = queue.submit(|h| {
            let x = h.read(&data);
            h.parallel_for_groups(
                100,
                100,
                kernel!(move |group, _| {
                    let mut tile = [0; 100];
                    while tile[99] == 0 {
                        group.for_each_item(|i, l| tile[l] = x[i]);
                    }
                }),
            )
        })?;
        assert_fails(event.wait(), &["index 99 of `x`"]);
        Ok(())
    });
}

#[test]
fn groups_that_some_device_could_not_run_are_refused_on_all() {
    on_each_device(|queue| {
        let (grid, line) = (Buffer2::<u8>::new([128, 20]), Buffer::<f64>::new(8));
        for shape in [[128, 20], [4, 0]] {
            let result = queue.submit(|h| {
                let mut x = h.write(&grid);
                let kernel = kernel!(move |group, [_, _]| group.for_each_item(|[i, j]| x[[i, j]] = 1));
                h.parallel_for_groups([128, 20], shape, kernel).named("wide")
            });
            assert_fails(result, &["wide", "1 to 1024 items", &format!("{shape:?}")]);
        }
        let greedy = queue.submit(|h| {
            let x = h.read(&line);
            h.parallel_for_groups(
                8,
                8,
                kernel!(move |group, _| {
                    let mut tile = [0.0; 7000];
                    group.for_each_item(|i, l| tile[l] = x[i]);
                }),
            )
        });
        assert_fails(greedy, &["48 KiB"]);
        let colliding = queue.submit(|h| {
            let mut x = h.write(&line);
            h.parallel_for_groups(
                8,
                2,
                kernel!(move |group, g| {
                    x[g] = 1.0;
                    group.for_each_item(|i| x[i] = 2.0)
                }),
            )
        });
        assert_fails(colliding, &["both by item and by group"]);
        Ok(())
    });
}
