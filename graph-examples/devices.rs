//! Lists this machine's devices, says why a kind is missing, and shows what each rank would use.
//!
//! Under `mpirun` it also says whether that MPI takes GPU pointers.

use syclet::DeviceKind;
use syclet::prelude::*;

fn main() -> syclet::Result<()> {
    World::run(1, |world| {
        let mut report = String::new();
        if world.rank_on_node() == 0 {
            for kind in [DeviceKind::Cpu, DeviceKind::Cuda, DeviceKind::Hip] {
                match kind.devices() {
                    Ok(devices) => report.extend(devices.iter().map(|device| format!("{device}\n"))),
                    Err(why) => report += &format!("{why}\n"),
                }
            }
        }
        print!("{report}");
        let (rank, size, queue) = (world.rank(), world.size(), Queue::for_rank(world)?);
        println!("rank {rank} of {size} uses {}, transport {}", queue.device(), world.transport());
        Ok(())
    })
}
