//! Points in streams that the program made itself.

use super::driver::{Driver, Event, Stream};
use super::vendor;
use crate::device::{Device, DeviceKind};
use crate::model::{Error, Result};
use crate::plan::Native;

/// The end of what a foreign stream held at some moment.
pub struct Mark {
    device: Device,
    driver: &'static dyn Driver,
    event: Event,
}

impl Mark {
    /// Marks the end of what `stream` holds now. The CPU has no stream, and so nothing to mark.
    ///
    /// # Safety
    /// The stream is a live one of the device.
    pub unsafe fn new(device: &Device, stream: Native) -> Result<Option<Self>> {
        let (driver, stream) = match (device.kind(), stream) {
            (_, Native::Cpu) => return Ok(None),
            (DeviceKind::Cuda, Native::Cuda(stream)) => (vendor::cuda().ok(), stream),
            (DeviceKind::Hip, Native::Hip(stream)) => (vendor::hip().ok(), stream),
            _ => return Err(Error::usage(format_args!("the stream {stream:?} cannot belong to {device}"))),
        };
        let driver = driver.expect("the device came from this driver");
        device.make_current()?;
        let mark = Self { device: device.clone(), driver, event: driver.create_event()? };
        driver.record(mark.event, Stream(stream))?;
        Ok(Some(mark))
    }

    /// Whether the stream has got there. The device must be current.
    pub fn is_reached(&self) -> Result<bool> {
        self.driver.is_reached(self.event)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if self.device.make_current().is_ok() {
            // SAFETY: the event is not used again.
            unsafe { self.driver.destroy_event(self.event) };
        }
    }
}
