//! What a thread says when it has waited long and nothing has finished.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use super::Target;
use super::schedule::Schedule;
use crate::model::{Error, Result, setting};

/// The most commands that a report names.
const NAMED: usize = 10;

struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
        let time = time.filter(|time| (1..=1_000_000_000).contains(&time.as_millis()));
        time.map(Self).ok_or_else(|| Error::usage("give a number of seconds from 0.001 to 1000000"))
    }
}

const DEFAULT: Duration = Duration::from_secs(60);
static SETTING: LazyLock<Result<Option<Seconds>>> = LazyLock::new(|| setting("SYCLET_STALL_SECONDS"));

/// Refuses a setting that makes no sense.
pub fn check_stall_setting() -> Result<()> {
    SETTING.as_ref().map(drop).map_err(Error::clone)
}

/// How long nothing may finish before a waiter reports.
pub(super) fn limit() -> Duration {
    if let Ok(Some(Seconds(time))) = *SETTING { time } else { DEFAULT }
}

/// The start of a report: a line for each command that waits for no other.
#[cold]
pub(super) fn under_way(schedule: &Schedule, quiet: Duration) -> String {
    let started = schedule.started();
    let mut report = format!("syclet: nothing has finished for {quiet:.0?}. Under way:");
    for node in started.iter().take(NAMED) {
        let held = if node.target == Target::Guard { ", still held" } else { "" };
        report += &format!("\n  {}{held}", node.label);
    }
    if started.len() > NAMED {
        report += &format!("\n  and {} more", started.len() - NAMED);
    }
    report
}
