//! The few cuBLAS calls that `cholesky` makes, loaded at run time. Matrices are column-major.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;
use syclet::{Error, Native, Result};

/// The first element of a matrix on the device, and its leading dimension.
pub type Matrix = (*const f64, usize);

type Raw = *mut c_void;
type In = *const f64;
#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(Raw, c_int, c_int, c_int, c_int, c_int, In, In, c_int, In, c_int, In, In, c_int) -> c_int;
type Trsm = unsafe extern "C" fn(Raw, c_int, c_int, c_int, c_int, c_int, c_int, In, In, c_int, In, c_int) -> c_int;

const PLAIN: c_int = 0;
const TRANSPOSED: c_int = 1;
const ON_THE_RIGHT: c_int = 1;
const LOWER: c_int = 0;
const ANY_DIAGONAL: c_int = 0;

struct Calls {
    create: unsafe extern "C" fn(*mut Raw) -> c_int,
    destroy: unsafe extern "C" fn(Raw) -> c_int,
    set_stream: unsafe extern "C" fn(Raw, *mut c_void) -> c_int,
    gemm: Gemm,
    trsm: Trsm,
    _library: Library,
}

// SAFETY: these are cuBLAS's names, and the types are those of its header.
static CALLS: LazyLock<Option<Calls>> = LazyLock::new(|| unsafe {
    let library = ["libcublas.so.13", "libcublas.so.12"].into_iter().find_map(|name| Library::new(name).ok())?;
    Some(Calls {
        create: *library.get("cublasCreate_v2").ok()?,
        destroy: *library.get("cublasDestroy_v2").ok()?,
        set_stream: *library.get("cublasSetStream_v2").ok()?,
        gemm: *library.get("cublasDgemm_v2").ok()?,
        trsm: *library.get("cublasDtrsm_v2").ok()?,
        _library: library,
    })
});

fn status(call: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::other(format!("{call} failed with status {code}"))) }
}

/// A cuBLAS handle that enqueues on one stream.
pub struct Cublas(Raw, &'static Calls);

// SAFETY: any one thread at a time may use a handle.
unsafe impl Send for Cublas {}

impl Cublas {
    /// Whether the dynamic loader finds the library.
    pub fn is_installed() -> bool {
        CALLS.is_some()
    }

    /// A handle for a stream of the current device.
    pub fn new(stream: Native) -> Result<Self> {
        let (Native::Cuda(stream), Some(calls)) = (stream, &*CALLS) else {
            return Err(Error::other("cuBLAS must be installed, and needs a CUDA stream"));
        };
        let mut raw = std::ptr::null_mut();
        // SAFETY: it only stores the handle.
        status("cublasCreate", unsafe { (calls.create)(&mut raw) })?;
        let handle = Self(raw, calls);
        // SAFETY: the handle is new, and the stream is the current device's.
        status("cublasSetStream", unsafe { (calls.set_stream)(raw, stream) })?;
        Ok(handle)
    }

    /// Enqueues `c -= a b^T`, where `c` is `m` x `n` and `a` is `m` x `k`.
    ///
    /// # Safety
    /// The stream may read those elements, and write those of `c`.
    pub unsafe fn subtract_product(&self, [m, n, k]: [usize; 3], a: Matrix, b: Matrix, c: Matrix) -> Result<()> {
        let [m, n, k, lda, ldb, ldc] = [m, n, k, a.1, b.1, c.1].map(|value| value as c_int);
        // SAFETY: the caller's promise.
        let code =
            unsafe { (self.1.gemm)(self.0, PLAIN, TRANSPOSED, m, n, k, &-1.0, a.0, lda, b.0, ldb, &1.0, c.0, ldc) };
        status("cublasDgemm", code)
    }

    /// Enqueues `b = b l^-T`, where `b` is `m` x `n` and `l` is lower triangular.
    ///
    /// # Safety
    /// The stream may read those elements, and write those of `b`.
    pub unsafe fn solve(&self, [m, n]: [usize; 2], l: Matrix, b: Matrix) -> Result<()> {
        let [m, n, ldl, ldb] = [m, n, l.1, b.1].map(|value| value as c_int);
        // SAFETY: the caller's promise.
        let code = unsafe {
            (self.1.trsm)(self.0, ON_THE_RIGHT, LOWER, TRANSPOSED, ANY_DIAGONAL, m, n, &1.0, l.0, ldl, b.0, ldb)
        };
        status("cublasDtrsm", code)
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { (self.1.destroy)(self.0) };
    }
}
