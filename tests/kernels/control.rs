//! Every form of control flow, against the same code as plain Rust.

use syclet::prelude::*;

fn seeded() -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(3);
    (-20..140).chain((0..200).map(|_| random.i32(-1000..1000))).collect()
}

#[test]
#[allow(clippy::needless_late_init, reason = "that form is under test")]
fn branches_and_short_circuits_agree_with_rust() {
    agree!(seeded(), |n: i32| {
        let mut effects = 0;
        let both = n != 0 && {
            effects += 1;
            100 / n > 2
        };
        let either = n == 0 || {
            effects += 10;
            100 % n == 0
        };
        let (low, high) = if n < 0 {
            (n, 0)
        } else if n < 50 {
            (0, n)
        } else {
            (50, 50)
        };
        let late;
        if both {
            effects += 100;
            late = 1
        } else {
            late = 2
        }
        let early = 'found: {
            if n % 3 == 0 {
                break 'found 3;
            }
            if n % 5 == 0 {
                break 'found 5;
            }
            1
        };
        [both as i32, either as i32, effects, low, high, late, early]
    });
}

#[test]
fn matches_agree_with_rust() {
    const ANSWER: i32 = 42;
    agree!(seeded(), |n: i32| {
        let kind = match n {
            i32::MIN..-10 => 0,
            -1 | 1 => 1,
            ANSWER => 2,
            small @ 2..=9 if small % 2 == 0 => small * 10,
            2..10 => 3,
            large @ 100.. => -large,
            other if other < 0 => 4,
            _ => 5,
        };
        let fizz = match (n % 3, n % 5 == 0) {
            (0, true) => 15,
            (0, _) => 3,
            (rest, true) => 5 + rest,
            (_, false) => 0,
        };
        [kind, fizz]
    });
}

#[test]
fn loops_and_jumps_agree_with_rust() {
    agree!(seeded(), |n: i32| {
        let (mut value, mut steps) = (n.abs() + 1, 0);
        while value != 1 {
            steps += 1;
            if value % 2 == 0 {
                value /= 2;
                continue;
            }
            if steps > 60 {
                break;
            }
            value = 3 * value + 1;
        }
        let mut root = 0;
        let square = loop {
            if root * root >= n {
                break root * root;
            }
            root += 1;
        };
        let mut pairs = 0;
        'rows: for a in 0..n % 9 {
            for b in a..=6 {
                let gap = if b == 2 { continue } else { b - a };
                if a * b == 12 {
                    break 'rows;
                }
                if gap == 4 {
                    continue 'rows;
                }
                pairs += gap + 1;
            }
        }
        [steps, square, pairs]
    });
}

#[test]
fn ranges_visit_what_rusts_do_even_at_the_ends_of_their_type() {
    #[syclet::function]
    fn mix(hash: &mut u32, value: i64) {
        *hash = hash.wrapping_mul(31).wrapping_add(value as u32 ^ 77);
    }
    let ends = [i8::MIN, -127, -5, -1, 0, 1, 6, 7, 126, i8::MAX];
    let inputs = ends.iter().flat_map(|&a| ends.iter().flat_map(move |&b| [1, 3, 100].map(|step| [a, b, step])));
    agree!(inputs.collect(), |input: [i8; 3]| {
        let ([a, b, step], mut h) = (input, [0; 9]);
        let step = step as usize;
        for k in a..b {
            mix(&mut h[0], k as i64)
        }
        for k in a..=b {
            mix(&mut h[1], k as i64)
        }
        for k in (a..b).rev() {
            mix(&mut h[2], k as i64)
        }
        for k in (a..=b).rev() {
            mix(&mut h[3], k as i64)
        }
        for k in (a..b).step_by(step) {
            mix(&mut h[4], k as i64)
        }
        for k in (a..=b).rev().step_by(step) {
            mix(&mut h[5], k as i64)
        }
        for k in (a..b).step_by(step).rev().step_by(2) {
            mix(&mut h[6], k as i64)
        }
        for k in a as u8..=b as u8 {
            mix(&mut h[7], k as i64)
        }
        for (k, sign) in [(a, 1), (b, -1)] {
            mix(&mut h[8], k as i64 * sign)
        }
        h
    });
}

#[test]
fn operands_are_read_in_rusts_order() {
    agree!(seeded(), |n: i32| {
        let (mut a, mut b, mut table) = (n, 5, [1, 2, 3]);
        let sum = a + {
            a += 1;
            a
        } * {
            a += 1;
            a
        };
        let before = table;
        table[{
            b += 1;
            0
        }] = b;
        (a, b) = (b, a);
        [table[1], table[2]] = [table[2], table[1]];
        let a = a * 2;
        [sum, a, b, before[0], table[0], table[1], table[2]]
    });
}

#[test]
fn return_ends_the_item_or_the_function_that_it_is_in() {
    #[syclet::function]
    fn least_factor(n: usize) -> usize {
        for factor in 2..n {
            if n.is_multiple_of(factor) {
                return factor;
            }
        }
        n
    }
    crate::support::on_each_device(|queue| {
        let factors = Buffer::from(vec![99; 12]);
        queue.submit(|h| {
            let mut y = h.write(&factors);
            h.parallel_for(
                12,
                kernel!(move |i| {
                    if i < 2 {
                        return;
                    }
                    y[i] = least_factor(i);
                }),
            )
        })?;
        assert_eq!(factors.to_vec()?, [99, 99, 2, 3, 2, 5, 2, 7, 2, 3, 2, 11]);
        Ok(())
    });
}
