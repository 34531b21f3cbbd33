//! Kernels written by hand in CUDA or HIP C++.

use syclet::prelude::*;
use syclet::{Grid, Result, SourceKernel};

use crate::support::{assert_fails, gpu, with_deadline};

const SOURCE: &str = r#"
struct Line { float slope, offset; };

extern "C" __global__ void __launch_bounds__(64) apply(int n, Line line, const float* x, float* __restrict__ y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += line.slope * x[i] + line.offset;
}

extern __shared__ int tile[];

template <class T> __global__ void reverse(T* x) {
    int at = threadIdx.y * blockDim.x + threadIdx.x, n = blockDim.x * blockDim.y;
    tile[at] = x[at];
    __syncthreads();
    x[at] = tile[n - 1 - at] * blockDim.y;
}
"#;

fn on_gpu(test: impl FnOnce(&Queue) -> Result<()>) {
    if let Some(device) = gpu() {
        with_deadline(|| test(&Queue::on(&device)?)).unwrap();
    }
}

#[test]
fn a_kernel_from_source_takes_accessors_and_values_and_keeps_its_place() {
    on_gpu(|queue| {
        let (x, y) = (Buffer::from_iter((0..100).map(|n| n as f32)), Buffer::<f32>::new(102));
        queue.submit(|h| h.fill(h.write(&y), 1.0))?;
        queue.submit(|h| {
            let arguments = (100usize, [2.0f32, 0.5], h.read(&x), h.read_write(&y).within(1..101));
            // SAFETY: each of the first 100 threads touches its own element of both.
            unsafe { h.launch(&SourceKernel::new(SOURCE, "apply"), Grid::new(2, 64), arguments) }
        })?;
        assert!(
            y.to_vec()?.into_iter().eq([1.0].into_iter().chain((0..100).map(|n| 2.0 * n as f32 + 1.5)).chain([1.0]))
        );
        Ok(())
    });
}

#[test]
fn a_template_gets_its_grid_and_its_shared_memory() {
    on_gpu(|queue| {
        let (data, kernel) = (Buffer::from([1, 2, 3, 4, 5, 6]), SourceKernel::new(SOURCE, "reverse<int>"));
        // SAFETY: there is a thread and a word of shared memory for each element.
        queue.submit(|h| unsafe { h.launch(&kernel, Grid::new(1, [2, 3]).shared_bytes(24), h.read_write(&data)) })?;
        assert_eq!(data.to_vec()?, [12, 10, 8, 6, 4, 2]);
        Ok(())
    });
}

#[test]
fn a_source_that_does_not_fit_its_arguments_fails_its_readers() {
    on_gpu(|queue| {
        let (data, out, kernel) = (Buffer::from([1.0f32]), Buffer::from([1.0f32]), SourceKernel::new(SOURCE, "apply"));
        // SAFETY: it does not compile, since it is given a read accessor to write to.
        let event = queue
            .submit(|h| unsafe { h.launch(&kernel, Grid::new(1, 1), (1, [0f32; 2], h.write(&out), h.read(&data))) });
        assert_fails(event.and_then(|_| out.to_vec()), &["apply", "error"]);
        Ok(())
    });
}

#[test]
fn a_kernel_from_source_is_refused_off_the_gpu() {
    let (queue, data) = (Queue::on(&Device::cpu()).unwrap(), Buffer::from([1]));
    // SAFETY: it never runs.
    let result = queue
        .submit(|h| unsafe { h.launch(&SourceKernel::new(SOURCE, "reverse<int>"), Grid::new(1, 1), h.write(&data)) });
    assert_fails(result, &["reverse<int>", "needs a GPU"]);
}
