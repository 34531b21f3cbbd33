//! Bad input gets an error that names the cause, and changes nothing.

use syclet::prelude::*;
use syclet::{DeviceKind, ErrorKind, Optimisations, Sim};

use crate::bump;
use crate::support::{assert_fails, child, is_child, on_each_device, with_deadline};

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "it is the bad input")]
fn a_slice_out_of_range_is_an_error_wherever_it_is_used() {
    on_each_device(|queue| {
        let buffer = Buffer::from(vec![1u64; 10]).named("ten");
        assert_fails(bump(queue, &buffer.slice(5..11)), &["5..11", "0..10", "\"ten\"", "bad_input.rs"]);
        assert_fails(buffer.slice(7..3).to_vec(), &["7..3"]);
        assert_fails(buffer.slice(..=usize::MAX).slice(0..1).host_write(), &["out of range"]);
        assert_fails(Buffer2::<u8>::new([2, 3]).slice([0..2, 1..4]).to_vec(), &["[0..2, 1..4]", "[0..2, 0..3]"]);
        assert_fails(queue.submit(|h| h.fill(h.write(&buffer).within(8..12), 0)), &["8..12", "0..10", "\"ten\""]);
        assert_eq!(buffer.to_vec()?, [1; 10]);
        queue.wait()
    });
}

#[test]
fn a_command_that_does_not_fit_its_accessors_is_refused() {
    on_each_device(|queue| {
        let (a, b) = (Buffer::from(vec![1u64; 9]).named("a"), Buffer::<u64>::new(4));
        let too_long = queue.submit(|h| {
            let mut x = h.write(&a);
            h.parallel_for(10, kernel!(move |i| x[i] = 0))
        });
        assert_fails(too_long, &["\"a\"", "parallel_for", "bad_input.rs"]);
        assert_fails(queue.submit(|h| h.copy(h.read(&b), h.write(&a))), &["shape 4", "9"]);
        assert_fails(
            queue.submit(|h| h.copy(h.read(&a.slice(1..)), h.write(&a.slice(..8)))),
            &["overlap", "1..9", "0..8"],
        );
        let two = queue.submit(|h| {
            let _lost = h.fill(h.write(&a), 0);
            h.fill(h.write(&b), 0)
        });
        assert_fails(two, &["more than one command"]);
        assert_fails(Buffer::from_shape([2, 3], vec![0u8; 5]), &["5 values", "[2, 3]"]);
        assert_eq!(a.to_vec()?, [1; 9]);
        queue.wait()
    });
}

#[test]
fn an_allocation_that_is_too_large_is_refused_and_spoils_nothing() {
    on_each_device(|queue| {
        let small = Buffer::from(vec![1u64; 4]);
        for n in [1 << 44, usize::MAX] {
            let huge = Buffer::<u64>::new(n).named("huge");
            let refused = queue.submit(|h| {
                let (mut x, y) = (h.read_write(&small), h.read(&huge));
                h.parallel_for(4, kernel!(move |i| x[i] += y[i]))
            });
            assert_eq!(refused.as_ref().unwrap_err().kind(), ErrorKind::OutOfMemory);
            assert_fails(refused, &["\"huge\"", &if n == usize::MAX { n.to_string() } else { (8 * n).to_string() }]);
            assert_fails(huge.to_vec(), &["\"huge\""]);
        }
        bump(queue, &small)?;
        assert_eq!(small.to_vec()?, [3; 4]);
        queue.wait()
    });
}

#[test]
fn a_full_device_says_what_is_wanted_and_free_and_stays_usable() -> syclet::Result<()> {
    with_deadline(|| {
        let queue = Queue::on(&Device::sim(Sim { memory_bytes: 1000, ..Sim::default() }))?;
        let [a, b] = ["a", "b"].map(|name| Buffer::from(vec![1u64; 100]).named(name));
        assert_fails(queue.submit(|h| h.copy(h.read(&a), h.write(&b))), &["\"b\"", "800 bytes wanted, 200 free"]);
        bump(&queue, &b)?;
        assert_fails(bump(&queue, &a), &["\"a\"", "800 bytes wanted, 200 free"]);
        assert_eq!(b.to_vec()?, [3; 100]);
        // Temporaries that fit one at a time wait for each other.
        drop(b);
        (0..50).try_for_each(|_| bump(&queue, &Buffer::new(100)).map(drop))?;
        bump(&queue, &a)?;
        assert_eq!(a.to_vec()?, [3; 100]);
        Ok(())
    })
}

#[test]
fn settings_are_read_as_people_type_them_or_refused() {
    if is_child() {
        return match Queue::new() {
            Ok(queue) => println!("got {} without [{}]", queue.device(), queue.disabled()),
            Err(error) => println!("refused: {error}"),
        };
    }
    let said = |device, disable| {
        let settings = [("SYCLET_DEVICE", device), ("SYCLET_DISABLE", disable)];
        String::from_utf8(child("bad_input::settings_are_read_as_people_type_them_or_refused", &settings).stdout)
            .unwrap()
    };
    for (device, disable, words) in [
        (" CPU ", " Fuse, INLINE,", &["got cpu", "without [inline,fuse]"][..]),
        ("Sim : 1", " ", &["got sim:1", "without []"]),
        ("", "", &["got "]),
        ("gpu", "", &["refused", "SYCLET_DEVICE", "\"gpu\"", "cpu, cuda, hip or sim"]),
        ("cuda:x", "", &["refused", "\"cuda:x\""]),
        ("cpu:1", "", &["refused", "no cpu:1"]),
        ("cuda:99", "", &["refused", "SYCLET_DEVICE", "no cuda"]),
        ("hip:99", "", &["refused", "SYCLET_DEVICE", "no hip"]),
        ("cpu", "fusion", &["refused", "SYCLET_DISABLE", "\"fusion\"", "inline,batch,fuse"]),
    ] {
        let said = said(device, disable);
        assert!(words.iter().all(|word| said.contains(word)), "{said} should say {words:?}");
    }
    assert_eq!("sim:2".parse::<Device>().unwrap(), DeviceKind::Sim.devices().unwrap()[2]);
    assert_eq!("batch".parse::<Optimisations>().unwrap(), Optimisations::BATCH);
}

#[test]
fn a_group_cannot_submit_inside_itself() {
    on_each_device(|queue| {
        let buffer = Buffer::<u64>::new(1);
        queue.submit(|h| {
            assert_fails(bump(queue, &buffer), &["inside another command group"]);
            h.fill(h.write(&buffer), 4)
        })?;
        assert_eq!(buffer.to_vec()?, [4]);
        Ok(())
    });
}
