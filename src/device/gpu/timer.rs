//! Times a stream's work by the GPU's own clock, and puts those times on the host's.
//!
//! Invariant: a lap is reported before its instructions are handed back, so none is missing at exit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::Gpu;
use super::driver::{Event, Stream};
use crate::model::Result;
use crate::model::timeline::{self, Lap, Note, Report, Track};

/// How long the two clocks are trusted to keep step.
const DRIFT: Duration = Duration::from_millis(100);

struct Pending {
    events: [Event; 2],
    /// The stream's number for its first instruction.
    first: u64,
    lap: Lap,
}

pub struct Timer {
    gpu: Arc<Gpu>,
    stream: Stream,
    name: Arc<str>,
    /// An event, and a time just before it happened.
    anchor: Option<(Event, Instant)>,
    /// The open lap's event, and when it was sent.
    started: Option<(Event, Instant)>,
    pending: VecDeque<Pending>,
    spare: Vec<Event>,
    /// A call has failed. The stream's own calls report a lost device.
    broken: bool,
}

impl Timer {
    /// A timer for `stream`, if anything listens.
    pub fn new(gpu: &Arc<Gpu>, stream: Stream) -> Option<Box<Self>> {
        static STREAMS: AtomicUsize = AtomicUsize::new(0);
        timeline::is_on().then(|| {
            let name = format!("{}:{} stream {}", gpu.kind, gpu.ordinal, STREAMS.fetch_add(1, Ordering::Relaxed));
            let (anchor, started, pending, spare, broken) = Default::default();
            Box::new(Self { gpu: gpu.clone(), stream, name: name.into(), anchor, started, pending, spare, broken })
        })
    }

    /// Starts a lap, unless one is open. The device is current.
    #[cold]
    pub fn start(&mut self) {
        self.attempt(|timer| {
            if timer.started.is_none() {
                if timer.pending.is_empty() && timer.anchor.is_none_or(|(_, time)| time.elapsed() > DRIFT) {
                    timer.set_clock()?;
                }
                let sent = Instant::now();
                timer.started = Some((timer.record()?, sent));
            }
            Ok(())
        });
    }

    /// Ends the open lap, which was of these instructions, from the stream's number `first` on.
    #[cold]
    pub fn stop(&mut self, first: u64, notes: impl Iterator<Item = Note>, is_batch: bool) {
        self.attempt(|timer| {
            if let Some((started, sent)) = timer.started.take() {
                let events = [started, timer.record()?];
                let (notes, track) = (notes.collect(), Track::Stream(timer.name.clone()));
                let lap = Lap { notes, track, start: sent, end: sent, is_batch, counts: true };
                timer.pending.push_back(Pending { events, first, lap });
            }
            Ok(())
        });
    }

    /// Reports the laps of the instructions before number `reached`, which have run.
    #[cold]
    pub fn collect(&mut self, reached: u64) {
        self.attempt(|timer| {
            while timer.pending.front().is_some_and(|pending| pending.first < reached) {
                let Pending { events: [start, end], mut lap, .. } = timer.pending.pop_front().expect("it was seen");
                timer.spare.extend([start, end]);
                // A kernel's flag can come a moment before the event behind it.
                timer.await_event(end)?;
                let (driver, (anchor, time)) = (timer.gpu.driver, timer.anchor.expect("a lap starts with one"));
                lap.start = lap.start.max(time + driver.elapsed(anchor, start)?);
                lap.end = (lap.start + driver.elapsed(start, end)?).min(Instant::now());
                lap.start = lap.start.min(lap.end);
                timeline::report(Report::Ran(&lap));
            }
            Ok(())
        });
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if !self.broken
            && let Err(error) = work(self)
        {
            eprintln!("syclet: {} is no longer timed: {error}", self.name);
            self.broken = true;
        }
    }

    fn record(&mut self) -> Result<Event> {
        let event = self.spare.pop().map_or_else(|| self.gpu.driver.create_timed_event(), Ok)?;
        self.gpu.driver.record(event, self.stream).inspect_err(|_| self.spare.push(event))?;
        Ok(event)
    }

    fn await_event(&self, event: Event) -> Result<()> {
        self.gpu.make_current()?;
        while !self.gpu.driver.is_reached(event)? {
            std::hint::spin_loop();
        }
        Ok(())
    }

    /// Sends events through the idle stream, and keeps the quickest. Laps are then early by less than its
    /// trip, but never before they were sent, so none seems to overlap what it follows or what follows it.
    fn set_clock(&mut self) -> Result<()> {
        let mut quickest = Duration::MAX;
        for _ in 0..3 {
            let (sent, event) = (Instant::now(), self.record()?);
            self.await_event(event).inspect_err(|_| self.spare.push(event))?;
            let trip = sent.elapsed();
            let unused = if trip < quickest { self.anchor.replace((event, sent)) } else { Some((event, sent)) };
            self.spare.extend(unused.map(|(event, _)| event));
            quickest = quickest.min(trip);
        }
        Ok(())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let lone = self.anchor.into_iter().chain(self.started).map(|(event, _)| event);
        for event in self.pending.iter().flat_map(|pending| pending.events).chain(self.spare.drain(..)).chain(lone) {
            // SAFETY: only this timer has them.
            unsafe { self.gpu.driver.destroy_event(event) };
        }
    }
}
