//! Prefix scans.

use syclet::prelude::*;

use crate::support::{assert_fails, on_each_device};

#[test]
fn integer_scans_match_a_running_total() {
    on_each_device(|queue| {
        for len in [0, 1, 15, 16, 3839, 3840, 3841, 1_100_000] {
            let (data, inclusive, exclusive) = (Buffer::from_iter(1..=len as u64), Buffer::new(len), Buffer::new(len));
            queue.submit(|h| h.inclusive_scan(Sum, h.read(&data), h.write(&inclusive)))?;
            queue.submit(|h| h.exclusive_scan(Sum, h.read(&data), h.write(&exclusive)))?;
            let triangles = (0..).map(|n| n * (n + 1) / 2);
            assert!(inclusive.to_vec()?.into_iter().eq(triangles.clone().skip(1).take(len)), "{len} items");
            assert!(exclusive.to_vec()?.into_iter().eq(triangles.take(len)), "{len} items");
        }
        Ok(())
    });
}

#[test]
fn a_scan_keeps_the_order_of_an_operator_that_does_not_commute() {
    let compose = reducer!([1u32, 0], |f, g| [f[0].wrapping_mul(g[0]), f[1].wrapping_mul(g[0]).wrapping_add(g[1])]);
    let maps: Vec<_> = (0..20_000).map(|k| [2 * k + 3, k]).collect();
    let expected = maps.iter().scan(0u32, |x, [a, b]| {
        *x = x.wrapping_mul(*a).wrapping_add(*b);
        Some(*x)
    });
    on_each_device(|queue| {
        let (data, composed) = (Buffer::from(maps.clone()), Buffer::new(maps.len()));
        queue.submit(|h| h.inclusive_scan(compose, h.read(&data), h.write(&composed)))?;
        assert!(composed.to_vec()?.into_iter().map(|[_, b]| b).eq(expected.clone()));
        Ok(())
    });
}

#[test]
fn a_float_scan_has_the_same_bits_on_every_device() {
    for len in [100, 9000, 300_000] {
        let (data, first) = (Buffer::from(crate::noise(len)), std::cell::OnceCell::new());
        on_each_device(|queue| {
            let sums = Buffer::new(len);
            queue.submit(|h| h.inclusive_scan(Sum, h.read(&data), h.write(&sums)))?;
            let bits: Vec<_> = sums.to_vec()?.into_iter().map(f32::to_bits).collect();
            assert!(bits == *first.get_or_init(|| bits.clone()), "{len} items");
            Ok(())
        });
    }
}

#[test]
fn a_scan_takes_parts_of_one_length() {
    on_each_device(|queue| {
        let data = Buffer::from([9u8, 3, 1, 4, 0, 0, 0, 0]);
        queue.submit(|h| h.inclusive_scan(Max, h.read(&data).within(1..4), h.write(&data.slice(5..))))?;
        assert_eq!(data.to_vec()?, [9, 3, 1, 4, 0, 3, 3, 4]);
        let unequal = queue.submit(|h| h.inclusive_scan(Max, h.read(&data.slice(..3)), h.write(&data.slice(4..))));
        assert_fails(unequal, &["shape 3", "target 4"]);
        Ok(())
    });
}

#[test]
fn large_elements_fit_every_device_up_to_the_limit() {
    fn scan_ones<const N: usize>(queue: &Queue) -> syclet::Result<()> {
        let (ones, sums) = (Buffer::from(vec![[1u32; N]; 2000]), Buffer::new(2000));
        queue.submit(|h| h.exclusive_scan(Sum, h.read(&ones), h.write(&sums)))?;
        assert!(sums.to_vec()?.into_iter().eq((0..2000).map(|n| [n; N])));
        Ok(())
    }
    on_each_device(|queue| {
        assert_fails(scan_ones::<21>(queue), &["at most 80 bytes"]);
        scan_ones::<10>(queue).and(scan_ones::<15>(queue)).and(scan_ones::<20>(queue))
    });
}
