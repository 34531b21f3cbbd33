use syclet::prelude::*;

fn races() {
    let _ = kernel!(move |group, _| {
        let mut sum = 0;
        group.for_each_item(|i| sum += i);
    });
    let _ = kernel!(move |group, _| {
        let mut tile = [0; 8];
        group.for_each_item(|i, l| tile[l / 2] = i);
    });
    let _ = kernel!(move |group, _| {
        let mut tile = [0; 8];
        let all = &mut tile;
        group.for_each_item(|_| clear(all));
    });
    let _ = kernel!(move |group, _| group.for_each_item(|_| group.for_each(2, |_| {})));
}

fn main() {}
