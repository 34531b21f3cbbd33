use syclet::kernel::stage::{Function, Once, Site, draft, unit};

static SITE: Site = Site::new();

fn vouches_without_unsafe() {
    let _ = draft::<Once, _, _, _>((), |(), ()| {}, |_, _| unit()).vouch(&SITE);
}

struct Helper;
impl Function for Helper {}

fn main() {}
