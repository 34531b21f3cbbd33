//! Every operator, method and cast, on all pairs of edge values and on seeded random ones.

#![allow(clippy::unnecessary_cast, clippy::cast_abs_to_unsigned, reason = "the same code is written for every type")]

use syclet::prelude::*;

fn pairs<T: Copy>(edges: &[T], random: impl Fn(u64) -> T) -> Vec<[T; 2]> {
    let mut source = fastrand::Rng::with_seed(7);
    let mut draw = || random(source.u64(..));
    let all = edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b]));
    all.chain((0..1500).map(|_| [draw(), draw()])).collect()
}

macro_rules! integers {
    ($name:ident: $t:ty, |$a:ident, $b:ident| [$($own:expr),*]) => {
        #[test]
        fn $name() {
            type T = $t;
            let small = [-129, -128, -2, -1, 0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, (1 << 24) + 1, (1 << 53) + 1];
            let edges = [&small.map(|n: i64| n as T)[..], &[T::MIN, T::MIN + 1, T::MAX / 2, T::MAX / 2 + 1, T::MAX - 1, T::MAX]].concat();
            let inputs = pairs(&edges, |bits| (bits as i64 >> (bits % 61)) as T);
            agree!(inputs, |pair: [T; 2]| {
                let [$a, $b] = pair;
                let (a, b, n) = ($a, $b, $b as u32);
                // A debug build reports overflow, so there the plain operators get operands that cannot.
                let (p, q, by) = if DEBUG { (a % 11 + 11, b & 3, n % T::BITS) } else { (a, b, n) };
                let d = if b == 0 || a == T::MIN && b == !0 { 3 } else { b };
                let mut c = p;
                c += q; c *= 3; c -= q; c /= 2; c %= 50; c |= a; c &= b; c ^= 5; c <<= by; c >>= by / 2;
                [
                    (p + q) as u64, (p * q) as u64, (if DEBUG { p + 3 - q } else { p - q }) as u64, c as u64,
                    (a / d) as u64, (a % d) as u64, (a / 7) as u64, (a % 7) as u64,
                    (a & b) as u64, (a | b) as u64, (a ^ b) as u64, !a as u64, (a << by) as u64, (a >> by as u8) as u64,
                    (a == b) as u64, (a != b) as u64, (a < b) as u64, (a <= b) as u64, (a > b) as u64, (a >= b) as u64,
                    a.min(b) as u64, T::max(a, b) as u64, a.clamp(b.min(9), 9) as u64, (p / 8).pow(q as u32) as u64,
                    a.wrapping_add(b) as u64, a.wrapping_sub(b) as u64, a.wrapping_mul(b) as u64, a.wrapping_neg() as u64,
                    a.wrapping_shl(n) as u64, a.wrapping_shr(n) as u64, a.wrapping_pow(n) as u64,
                    a.saturating_add(b) as u64, a.saturating_sub(b) as u64, a.abs_diff(b) as u64,
                    a.div_euclid(d) as u64, a.rem_euclid(d) as u64, a.rotate_left(n) as u64, a.rotate_right(n) as u64,
                    u64::from(a.count_ones()), a.count_zeros() as u64, a.leading_zeros() as u64, a.trailing_zeros() as u64,
                    (0 as T).wrapping_sub(a) as u64, a.wrapping_mul(-1i8 as T) as u64, (!a).wrapping_add(1) as u64,
                    a.wrapping_add(1) as u64, a.wrapping_sub(1) as u64, a.wrapping_mul(2) as u64,
                    a.reverse_bits() as u64, a as i8 as u64, a as u8 as u64, a as i16 as u64, a as u16 as u64,
                    a as i32 as u64, a as u32 as u64, a as i64 as u64, a as usize as u64, a as isize as u64,
                    (a as f32).to_bits() as u64, (a as f64).to_bits(), $($own as u64),*
                ]
            });
        }
    };
}

const DEBUG: bool = cfg!(debug_assertions);

macro_rules! signed {
    ($($name:ident: $t:ty),*) => {$(
        integers!($name: $t, |a, b| [-(a | 1), (b | 1).abs(), a.wrapping_abs(), a.unsigned_abs(), a.signum()]);
    )*};
}
signed!(i8_agrees_with_rust: i8, i16_agrees_with_rust: i16, i32_agrees_with_rust: i32, i64_agrees_with_rust: i64, isize_agrees_with_rust: isize);

macro_rules! unsigned {
    ($($name:ident: $t:ty),*) => {$(
        integers!($name: $t, |a, b| [a.div_ceil(b.max(1)), a.is_multiple_of(b), a.is_power_of_two(), a.wrapping_add_signed(-3)]);
    )*};
}
unsigned!(u8_agrees_with_rust: u8, u16_agrees_with_rust: u16, u32_agrees_with_rust: u32, u64_agrees_with_rust: u64, usize_agrees_with_rust: usize);

macro_rules! floats {
    ($exact:ident, $close:ident: $t:ty) => {
        #[test]
        fn $exact() {
            type T = $t;
            let plain = [
                0.0,
                0.5,
                0.49999997,
                1.0,
                1.5,
                2.5,
                0.1,
                127.5,
                128.0,
                255.9,
                256.0,
                65536.0,
                2147483648.0,
                4294967296.0,
            ];
            let extreme =
                [9223372036854775808.0, 18446744073709551616.0, T::MIN_POSITIVE, T::from_bits(1), T::MAX, T::INFINITY];
            let edges: Vec<T> =
                [&plain[..], &extreme].concat().into_iter().flat_map(|x| [x, -x]).chain([T::NAN]).collect();
            let inputs = pairs(&edges, |bits| {
                if bits % 2 == 0 { bits as i32 as T / 977.0 } else { (T::from_bits((bits >> 1) as _)).max(T::MIN) }
            });
            let same = |a: &[f64; 32], b: &[f64; 32]| {
                a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan())
            };
            agree!(inputs.clone(), same, |pair: [T; 2]| {
                let [a, b] = pair;
                let mut c = a;
                c += b;
                c *= 0.3;
                c -= a;
                c /= b;
                c %= 7.0;
                // Rust leaves open which zero `min` gives, and the sign of a NaN.
                let signed = if b.is_nan() { 1.0 } else { b };
                [
                    (a + b) as f64,
                    (a - b) as f64,
                    (a * b) as f64,
                    (a / b) as f64,
                    (a % b) as f64,
                    -a as f64,
                    c as f64,
                    (a * b + 0.1) as f64,
                    a.mul_add(b, 0.1) as f64,
                    a.sqrt() as f64,
                    a.recip() as f64,
                    T::abs(a) as f64,
                    a.floor() as f64,
                    a.ceil() as f64,
                    a.round() as f64,
                    a.round_ties_even() as f64,
                    a.trunc() as f64,
                    a.fract() as f64,
                    a.signum() as f64,
                    a.copysign(signed) as f64,
                    (a.min(b) + 0.0) as f64,
                    (a.max(b) + 0.0) as f64,
                    a.clamp(-1.0, 2.0) as f64,
                    a.powi(2) as f64,
                    a.powi(b as i32 % 9) as f64,
                    a as f32 as f64,
                    f64::from(a as f32),
                    T::from_bits(signed.to_bits() ^ 1) as f64,
                    1e-3,
                    -0.0,
                    f64::INFINITY,
                    std::f64::consts::PI,
                ]
            });
            agree!(inputs, |pair: [T; 2]| {
                let [a, b] = pair;
                [
                    a as i8 as u64,
                    a as u8 as u64,
                    a as i16 as u64,
                    a as u16 as u64,
                    a as i32 as u64,
                    a as u32 as u64,
                    a as i64 as u64,
                    a as u64,
                    a as isize as u64,
                    a as usize as u64,
                    (a == b) as u64,
                    (a != b) as u64,
                    (a < b) as u64,
                    (a <= b) as u64,
                    (a > b) as u64,
                    (a >= b) as u64,
                    a.is_nan() as u64,
                    a.is_finite() as u64,
                    a.is_infinite() as u64,
                    a.is_sign_negative() as u64,
                    a.is_sign_positive() as u64,
                    a.to_bits() as u64,
                ]
            });
        }

        #[test]
        fn $close() {
            type T = $t;
            let inputs = pairs(&[0.25, 0.5], |bits| (bits % 900 + 50) as T / 1000.0);
            let close =
                |a: &[T; 26], b: &[T; 26]| a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 32.0 * T::EPSILON * b.abs());
            agree!(inputs, close, |pair: [T; 2]| {
                let [a, b] = pair;
                let (sin, cos) = b.sin_cos();
                [
                    a.cbrt(),
                    a.powf(b),
                    a.exp(),
                    a.exp2(),
                    a.exp_m1(),
                    a.ln(),
                    a.ln_1p(),
                    a.log(b),
                    a.log2(),
                    a.log10(),
                    a.hypot(b),
                    a.sin(),
                    a.cos(),
                    a.tan(),
                    a.asin(),
                    a.acos(),
                    a.atan(),
                    a.atan2(b),
                    a.sinh(),
                    a.cosh(),
                    a.tanh(),
                    a.asinh(),
                    (a + 1.0).acosh(),
                    a.atanh(),
                    sin,
                    cos,
                ]
            });
        }
    };
}
floats!(f32_agrees_with_rust, f32_functions_are_close_to_rusts: f32);
floats!(f64_agrees_with_rust, f64_functions_are_close_to_rusts: f64);

#[test]
fn of_two_zeros_min_and_max_give_the_first_on_every_device() {
    crate::support::on_each_device(|queue| {
        let (zeros, results) = (Buffer::from([0.0f64, -0.0]), Buffer::<[f64; 2]>::new(64));
        queue.submit(|h| {
            let (z, mut out) = (h.read(&zeros), h.write(&results));
            h.parallel_for(64, kernel!(move |i| out[i] = [z[i % 2].min(z[1 - i % 2]), z[i % 2].max(z[1 - i % 2])]))
        })?;
        for (i, result) in results.to_vec()?.into_iter().enumerate() {
            assert_eq!(result.map(f64::is_sign_negative), [i % 2 == 1; 2]);
        }
        Ok(())
    });
}

#[test]
fn bool_agrees_with_rust() {
    agree!((0..4).collect(), |n: u8| {
        let (a, b) = (n & 1 == 1, n & 2 == 2);
        let mut c = a;
        c ^= b;
        c |= a & b;
        c &= !a | b;
        [
            (a & b) as u8,
            (a | b) as u8,
            (a ^ b) as u8,
            !a as u8,
            (a && b) as u8,
            (a || b) as u8,
            (a == b) as u8,
            u8::from(a != b),
            c as u8,
        ]
    });
}

#[test]
fn literals_take_the_types_that_rust_gives_them() {
    agree!(vec![1, 40], |n: u32| {
        let (wide, narrow) = (1 << n, 200);
        let (wide, narrow): (u64, u8) = (wide, narrow);
        let (plain, third) = (-7, 1.0 / 3.0);
        let single: f32 = third * n as f32;
        [
            wide,
            narrow.wrapping_add(100) as u64,
            plain as u64,
            3_000_000_000 as u64,
            -128 as i8 as u64,
            single.to_bits() as u64,
            (0.1 as f32).to_bits() as u64,
            b'a' as u64,
        ]
    });
}
