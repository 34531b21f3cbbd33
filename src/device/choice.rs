//! Which devices this machine has, and which of them a rank uses.

use std::fmt;
use std::str::FromStr;
use std::sync::{LazyLock, Once};

use super::gpu::{self, Unavailable};
use super::{Device, DeviceKind, Sim};
use crate::model::{Error, Result, setting};

/// In order of preference.
const KINDS: [DeviceKind; 4] = [DeviceKind::Cuda, DeviceKind::Hip, DeviceKind::Cpu, DeviceKind::Sim];
/// How many simulated devices answer to `sim:N`.
const SIMS: usize = 4;

type Found = std::result::Result<Vec<Device>, Unavailable>;

impl DeviceKind {
    /// The name that `SYCLET_DEVICE` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Sim => "sim",
        }
    }

    /// The devices of this kind, or the reason why there is none: no driver, no run-time compiler, no
    /// card, or a feature that is off.
    pub fn devices(self) -> Result<Vec<Device>> {
        self.found().clone().map_err(|why| Error::from(why).context(format_args!("no {self} device")))
    }

    fn found(self) -> &'static Found {
        static CPU: LazyLock<Found> = LazyLock::new(|| Ok(vec![Device::cpu()]));
        static CUDA: LazyLock<Found> = LazyLock::new(|| gpu::devices(DeviceKind::Cuda));
        static HIP: LazyLock<Found> = LazyLock::new(|| gpu::devices(DeviceKind::Hip));
        static SIM: LazyLock<Found> =
            LazyLock::new(|| Ok((0..SIMS).map(|n| Device::numbered_sim(n, Sim::default())).collect()));
        match self {
            Self::Cpu => &CPU,
            Self::Cuda => &CUDA,
            Self::Hip => &HIP,
            Self::Sim => &SIM,
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A kind of device, and perhaps which one of that kind.
struct Choice(DeviceKind, Option<usize>);

impl FromStr for Choice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, number) = text.split_once(':').map_or((text, None), |(name, number)| (name, Some(number.trim())));
        let kind = KINDS.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        let choice = kind.zip(number.map(str::parse).transpose().ok()).map(|(kind, number)| Self(kind, number));
        choice.ok_or_else(|| {
            Error::usage("unknown device: choose cpu, cuda, hip or sim, with a number if you wish, as in cuda:1")
        })
    }
}

impl Choice {
    fn device(&self, rank_on_node: usize) -> Result<Device> {
        let Self(kind, number) = *self;
        let devices = kind.devices()?;
        let (count, number) = (devices.len(), number.unwrap_or(rank_on_node % devices.len()));
        let absent =
            || Error::device(format_args!("there is no {kind}:{number}: this machine has {count}, numbered from 0"));
        devices.into_iter().nth(number).ok_or_else(absent)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Choice>().map_err(|error| error.context(format_args!("{text:?}")))?.device(0)
    }
}

impl Device {
    /// The real devices of this machine, best first. [`DeviceKind::devices`] says why one is missing.
    pub fn all() -> Vec<Self> {
        KINDS[..3].iter().flat_map(|kind| kind.found().iter().flatten().cloned()).collect()
    }

    /// The device that `SYCLET_DEVICE` names, or else the first GPU, or else the CPU.
    pub fn best() -> Result<Self> {
        Self::best_for(0)
    }

    /// As `best`, with the ranks of a node taking turns at the devices of the chosen kind.
    pub(crate) fn best_for(rank_on_node: usize) -> Result<Self> {
        if let Some(choice) = setting::<Choice>("SYCLET_DEVICE")? {
            return choice.device(rank_on_node).map_err(|error| error.context("SYCLET_DEVICE"));
        }
        let usable = |kind: &DeviceKind| {
            if let Err(Unavailable::Unusable(why)) = kind.found() {
                static SAID: Once = Once::new();
                SAID.call_once(|| eprintln!("syclet: passing over the {kind} GPU, which cannot be used: {why}"));
            }
            kind.found().is_ok()
        };
        Choice(KINDS.into_iter().find(usable).unwrap_or(DeviceKind::Cpu), None).device(rank_on_node)
    }
}
