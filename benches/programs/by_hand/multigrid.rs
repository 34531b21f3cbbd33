//! NAS MG by hand, with the example's layout. A row's ghost cells are filled as soon as it is computed.

use rayon::prelude::*;

use super::{Arrays, dot, rows_of};
use crate::programs::nas_mg::CYCLES;

/// How many cells of a row are computed at a time.
const PART: usize = 128;

/// The row `[i, j]` of a grid of side `n`, the four beside it and the four diagonal to it.
struct Around<'a>([&'a [f64]; 9]);

impl<'a> Around<'a> {
    #[inline(always)]
    fn new(x: &'a [f64], n: usize, i: usize, j: usize) -> Self {
        let (up, down, north, south) = (i + n - 1, i + 1, j + n - 1, j + 1);
        let row = |i: usize, j: usize| &x[((i & (n - 1)) * n + (j & (n - 1))) * (n + 2)..][..n + 2];
        let ([a, b], [c, d]) = ([row(up, j), row(down, j)], [row(i, north), row(i, south)]);
        Self([row(i, j), a, b, c, d, row(up, north), row(up, south), row(down, north), row(down, south)])
    }

    /// The cell `k`, and the sums over its faces, edges and corners.
    ///
    /// # Safety
    /// `k` is in `1..=n`.
    #[inline(always)]
    unsafe fn shells(&self, k: usize) -> [f64; 4] {
        // SAFETY: the caller's promise; each row has `n + 2` cells.
        let at = |row: usize, k: usize| unsafe { *self.0[row].get_unchecked(k) };
        let four = |row: usize, k: usize| (at(row, k) + at(row + 1, k)) + (at(row + 2, k) + at(row + 3, k));
        let (faces, edges) =
            (four(1, k) + (at(0, k - 1) + at(0, k + 1)), four(5, k) + (four(1, k - 1) + four(1, k + 1)));
        [at(0, k), faces, edges, four(5, k - 1) + four(5, k + 1)]
    }
}

/// Sets each cell of `out`, of side `n`, from its value in `base` or else its own, and the shells round
/// it in `x`, whose side is `STEP` times as long.
fn stencil<const STEP: usize>(
    n: usize,
    x: &[f64],
    base: Option<&[f64]>,
    out: &mut [f64],
    f: impl Fn(f64, [f64; 4]) -> f64 + Sync,
) {
    rows_of(out, n + 2).for_each(|(row, out)| {
        simd!({
            let [i, j] = [row >> n.ilog2(), row & (n - 1)].map(|at| STEP * at + STEP - 1);
            let around = Around::new(x, STEP * n, i, j);
            // Results go through a local array, which the compiler knows to overlap no input.
            for (part, out) in out[1..][..n].chunks_mut(PART).enumerate() {
                let mut results = [0.0; PART];
                let base = base.map_or(&*out, |base| &base[row * (n + 2) + 1 + part * PART..][..out.len()]);
                for (k, (result, base)) in results.iter_mut().zip(base).enumerate() {
                    // SAFETY: the cell is one of the row's `n`.
                    *result = f(*base, unsafe { around.shells(STEP * (part * PART + k + 1)) });
                }
                out.copy_from_slice(&results[..out.len()]);
            }
            (out[0], out[n + 1]) = (out[n], out[1]);
        })
    });
}

fn residual(n: usize, [v, u, r]: &mut Level) {
    stencil::<1>(n, u, Some(v), r, |v, [centre, _, edges, corners]| {
        v - (-8.0 / 3.0 * centre + 1.0 / 6.0 * edges + 1.0 / 12.0 * corners)
    });
}

fn smooth(n: usize, r: &[f64], u: &mut [f64]) {
    stencil::<1>(n, r, None, u, |u, [centre, faces, edges, _]| u + (-3.0 / 8.0 * centre + faces / 32.0 - edges / 64.0));
}

fn prolong(n: usize, coarse: &[f64], fine: &mut [f64]) {
    let m = n / 2;
    rows_of(fine, n + 2).for_each(|(row, u)| {
        simd!({
            let [is, js] = [row >> n.ilog2(), row & (n - 1)].map(|at| [((at + n - 1) & (n - 1)) / 2, at / 2]);
            let row = |i: usize, j: usize| &coarse[(is[i] * m + js[j]) * (m + 2)..][..m + 2];
            let (a, b, c, d) = (row(0, 0), row(0, 1), row(1, 0), row(1, 1));
            let sum = |k: usize| (a[k] + b[k]) + (c[k] + d[k]);
            for (k, [on, between]) in u.as_chunks_mut().0[..m + 1].iter_mut().enumerate() {
                (*on, *between) = (*on + sum(k) / 4.0, *between + (sum(k) + sum(k + 1)) / 8.0);
            }
        })
    });
}

/// A right-hand side, a solution and its residual.
type Level<'a> = [&'a mut [f64]; 3];

/// The finest level starts from its residual. The others start from zero, so from their right-hand side.
fn cycle(n: usize, levels: &mut [Level], is_finest: bool) {
    let ([v, u, r], coarser) = levels.split_first_mut().expect("there is a level");
    let Some([coarse_v, coarse_u, _]) = coarser.first_mut() else { return smooth(n, v, u) };
    let restrict =
        |_, [centre, faces, edges, corners]: [f64; 4]| centre / 2.0 + faces / 4.0 + edges / 8.0 + corners / 16.0;
    stencil::<2>(n / 2, if is_finest { r } else { v }, None, coarse_v, restrict);
    coarse_u.fill(0.0);
    cycle(n / 2, coarser, false);
    prolong(n, coarser[0][1], u);
    residual(n, &mut levels[0]);
    let [_, u, r] = &mut levels[0];
    smooth(n, r, u);
}

pub fn nas_mg(n: usize, arrays: &mut Arrays) {
    let squares = arrays.take::<f64>();
    let mut levels: Vec<Level> = (0..n.ilog2()).map(|_| std::array::from_fn(|_| arrays.take())).collect();
    rayon::scope(|_| {
        rows_of(levels[0][1], n + 2).for_each(|(_, row)| row.fill(0.0));
        residual(n, &mut levels[0]);
        for _ in 0..CYCLES {
            cycle(n, &mut levels, true);
            residual(n, &mut levels[0]);
        }
        squares[0] = rows_of(levels[0][2], n + 2).map(|(_, row)| simd!(dot(&row[1..=n], &row[1..=n]))).sum();
    });
}
