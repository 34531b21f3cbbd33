//! The life of one operation: announced, handed its data, begun in its turn, stepped, and finished.
//!
//! Agreement: every message of a collective carries its call, and each rank hears from its left
//! neighbour in each collective. Where the schedule does not see to that, an empty message does. It
//! leaves when the collective is announced, and only the collective's end waits for it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Engine, Operation, Work};
use crate::comm::call::{Kind, Origin};
use crate::comm::collective::{Collective, Counts, needs};
use crate::comm::courier::{Courier, Done};
use crate::comm::data::{Data, Scratch, Ticket};
use crate::comm::fence::Request;
use crate::comm::group::Group;
use crate::comm::mailroom::{Key, Wanted};
use crate::comm::schedule::{Part, Schedule, Step};
use crate::comm::wire::Stamp;
use crate::model::{Id, Result};

pub struct Running<H> {
    pub id: Id,
    pub stamp: Stamp,
    /// A writer waits for it.
    pub urged: bool,
    group: Arc<Group>,
    origin: Origin,
    work: Work,
    /// Its tag, or its place among its group's collectives.
    number: u32,
    /// What makes later tasks wait for it.
    hold: Option<usize>,
    /// Whether a message in front of it has yet to begin, and the one behind it.
    behind: bool,
    next: Option<usize>,
    handle: Option<H>,
    data: SmallVec<[Data; 2]>,
    begun: bool,
    schedule: Schedule,
    /// How many steps have been started.
    at: usize,
    scratch: Option<Scratch>,
    /// The messages and copies under way, and apart from them the agreement's messages.
    messages: usize,
    copies: Vec<Ticket>,
    checks: usize,
    /// A fence's requests while they are being exchanged: those to each rank, and those from them.
    requests: Option<Box<Requests>>,
}

struct Requests {
    _sent: Vec<Vec<Request>>,
    received: Vec<(usize, Scratch)>,
}

impl<H> Running<H> {
    /// The courier's token for an operation's messages. The agreement's is one more.
    #[inline]
    pub fn token(index: usize) -> usize {
        2 * index
    }

    #[inline]
    pub fn index(token: usize) -> usize {
        token / 2
    }

    #[inline]
    pub fn hand(&mut self, handle: H, data: SmallVec<[Data; 2]>) {
        (self.handle, self.data) = (Some(handle), data);
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.handle.is_some()
    }

    #[inline]
    fn key(&self, peer: usize) -> Key {
        let collective = !matches!(self.work, Work::Message { .. });
        Key { peer: self.group.members[peer], context: self.group.context, collective, number: self.number }
    }

    #[inline]
    fn sends(&self) -> bool {
        self.stamp.call.kind() == Kind::Send
    }

    #[inline]
    fn part(&self, Part { slot, offset, bytes }: Part) -> Data {
        match (slot, &self.scratch) {
            (_, _) if bytes == 0 => Data::host(std::ptr::null_mut(), 0),
            (Part::SCRATCH, Some(scratch)) => scratch.data.part(offset, bytes),
            _ => self.data[slot].part(offset, bytes),
        }
    }

    /// Makes a collective's schedule and starts the agreement, as soon as its counts are known.
    fn plan(&mut self, courier: &mut Courier, index: usize) -> Result<()> {
        let Work::Collective(collective) = &self.work else { unreachable!("only a collective is planned") };
        let (rank, size) = (self.group.rank, self.group.size());
        let nothing = Data::host(std::ptr::null_mut(), 0);
        let mut held = self.data.iter().skip(2);
        // SAFETY: held counts are read only after `start`, whose caller vouches for them.
        let read = |counts: &Counts| unsafe { counts.read(&mut held) };
        let counts = collective.counts.iter().map(read).collect::<Result<Vec<_>>>()?;
        let (kind, call) = (self.stamp.call.kind(), &mut self.stamp.call);
        if let Some(first) = counts.first() {
            needs(call, collective.element, collective.lens, rank, &counts)?;
            *call = call.with_counts(if kind == Kind::AllToAll { &[] } else { first });
        }
        self.schedule = collective.schedule(call, self.origin.element, rank, size, &counts);

        let (sends, receives) = match kind {
            Kind::Barrier | Kind::AllToAll | Kind::ReduceScatter => (true, true),
            _ if size == 2 => self.schedule.opening(),
            _ => (false, false),
        };
        let (stamp, token) = (self.stamp, Self::token(index) + 1);
        // SAFETY: there are no bytes.
        unsafe {
            if size > 1 && !sends {
                self.checks += 1;
                courier.send(self.key((rank + 1) % size), stamp, nothing.clone(), token);
            }
            if size > 1 && !receives {
                self.checks += 1;
                courier.receive(self.key((rank + size - 1) % size), Wanted { token, stamp, to: Some(nothing) });
            }
        }
        Ok(())
    }

    #[inline]
    fn begin(&mut self, courier: &mut Courier, index: usize) -> Result<()> {
        let (stamp, token) = (self.stamp, Self::token(index));
        match &self.work {
            &Work::Message { peer, .. } => {
                let (key, data) = (self.key(peer), self.data[0].clone());
                self.messages = 1;
                // SAFETY: the promise made to `start`.
                unsafe {
                    match self.sends() {
                        true => courier.send(key, stamp, data, token),
                        false => courier.receive(key, Wanted { token, stamp, to: Some(data) }),
                    }
                }
                if self.urged && self.sends() {
                    courier.urge(token);
                }
            }
            Work::Collective(collective) if holds_counts(collective) => self.plan(courier, index)?,
            Work::Collective(_) | Work::Task => {}
            Work::Fence(epoch) => {
                let mut sent = epoch.requests(&mut courier.wire, &self.group, &self.data)?;
                for (peer, requests) in sent.iter_mut().enumerate() {
                    let requests = Data::host(requests.as_mut_ptr().cast(), size_of_val(requests.as_slice()));
                    // SAFETY: the requests are kept until all these messages are done.
                    unsafe {
                        courier.send(self.key(peer), stamp, requests, token);
                        courier.receive(self.key(peer), Wanted { token, stamp, to: None });
                    }
                }
                self.messages = 2 * sent.len();
                self.requests = Some(Box::new(Requests { _sent: sent, received: Vec::new() }));
            }
        }
        Ok(())
    }

    /// Replaces a fence's exchange of requests by the motion of its data.
    fn resolve(&mut self, courier: &mut Courier, mut received: Vec<(usize, Scratch)>) -> Result<()> {
        let Work::Fence(epoch) = &self.work else { unreachable!("only a fence has requests") };
        received.sort_unstable_by_key(|(peer, _)| *peer);
        let of = |member: &usize| {
            let (_, Scratch { data, .. }) = &received[received.partition_point(|(peer, _)| peer < member)];
            let first = data.run().expect("scratch memory is one run").cast::<Request>();
            // SAFETY: the member sent a list of requests, and allocations are aligned.
            unsafe { std::slice::from_raw_parts(first, data.len() / size_of::<Request>()) }
        };
        let requests: Vec<_> = self.group.members.iter().map(of).collect();
        self.schedule = epoch.schedule(&mut courier.wire, &self.group, &self.data, &requests)?;
        Ok(())
    }

    /// Starts steps until one has to wait.
    #[inline]
    fn proceed(&mut self, courier: &mut Courier, index: usize) -> Result<()> {
        if let Some(requests) = self.requests.take() {
            self.resolve(courier, requests.received)?;
        }
        if self.schedule.scratch > 0 && self.scratch.is_none() {
            let near = self.data.iter().find_map(|data| data.device.as_ref());
            self.scratch = Some(Scratch::on_host(near, self.schedule.scratch)?);
        }
        let (stamp, token) = (self.stamp, Self::token(index));
        while let Some(&step) = self.schedule.steps.get(self.at) {
            // SAFETY: the promise made to `start`. A schedule waits before it reuses any bytes, and
            // combines only in host memory.
            unsafe {
                match step {
                    Step::Send(peer, part) => courier.send(self.key(peer), stamp, self.part(part), token),
                    Step::Receive(peer, part) => {
                        courier.receive(self.key(peer), Wanted { token, stamp, to: Some(self.part(part)) });
                    }
                    Step::Copy { to, from } => {
                        let ticket = courier.wire.copies.start(&self.part(to), &self.part(from))?;
                        self.copies.extend(ticket.pending());
                    }
                    Step::Combine { with, into, from, reversed } => {
                        with.apply(&self.part(into), &self.part(from), reversed)
                    }
                    Step::Wait if self.messages > 0 || !self.copies.is_empty() => break,
                    Step::Wait => {}
                }
            }
            self.messages += usize::from(matches!(step, Step::Send(..) | Step::Receive(..)));
            self.at += 1;
        }
        Ok(())
    }

    #[inline]
    fn take_in(&mut self, Done { token, peer, bytes, kept }: Done) {
        *if token.is_multiple_of(2) { &mut self.messages } else { &mut self.checks } -= 1;
        if let (Some(requests), Some(kept)) = (&mut self.requests, kept) {
            requests.received.push((peer, kept));
        }
        if let (Work::Message { element, .. }, Some(length)) = (&self.work, self.data.get(1).and_then(Data::run)) {
            // SAFETY: the promise made to `start`.
            unsafe { length.cast::<usize>().write(bytes.checked_div(*element).unwrap_or(0)) };
        }
    }
}

fn holds_counts(collective: &Collective) -> bool {
    collective.counts.iter().any(|counts| matches!(counts, Counts::Held(_)))
}

impl<H> Engine<H> {
    /// Takes note of the next operation that was submitted.
    #[inline]
    pub fn announce(&mut self, id: Id, Operation { group, call, origin, work }: Operation) {
        let index = self.operations.vacant_key();
        self.ids.resize(self.ids.len().max(id.slot as usize + 1), 0);
        self.ids[id.slot as usize] = index;
        let number = match work {
            Work::Message { .. } | Work::Task => call.label,
            Work::Collective(_) | Work::Fence(_) => group.next_collective(),
        };
        let hold = (!matches!(call.kind(), Kind::Receive | Kind::Task)).then(|| self.order.hold());
        let stamp = self.courier.wire.stamp(call, origin);
        let (urged, behind, next, handle, data, begun, schedule, at, scratch, messages, copies, checks) =
            Default::default();
        #[rustfmt::skip]
        self.operations.insert(Running {
            id, stamp, urged, group, origin, work, number, hold, behind, next, handle, data, begun, schedule, at,
            scratch, messages, copies, checks, requests: None,
        });

        let running = &mut self.operations[index];
        match &running.work {
            &Work::Message { peer, .. } => {
                if let Some(front) = self.order.join((running.key(peer), running.sends()), index) {
                    running.behind = true;
                    self.operations[front].next = Some(index);
                }
            }
            Work::Collective(collective) if !holds_counts(collective) => {
                let planned = running.plan(&mut self.courier, index);
                self.blame(index, planned);
            }
            Work::Collective(_) | Work::Fence(_) => {}
            Work::Task => self.order.add_task(index),
        }
    }

    /// Fails the world if an operation has met an error.
    #[inline]
    fn blame(&mut self, index: usize, result: Result<()>) {
        if let Err(error) = result {
            let culprit = self.courier.wire.describe(&self.operations[index].stamp);
            self.courier.fail(error.context(culprit), true);
        }
    }

    /// Begins an operation if its turn has come, and then those that it held back.
    #[inline]
    pub(super) fn begin_in_line(&mut self, mut index: usize) {
        loop {
            let running = &mut self.operations[index];
            if running.behind || !running.is_ready() || matches!(running.work, Work::Task) {
                return;
            }
            running.begun = true;
            let begun = if self.courier.failure.is_none() { running.begin(&mut self.courier, index) } else { Ok(()) };
            let next = running.next;
            if let Work::Message { peer, .. } = running.work {
                if let Some(hold) = running.hold.take() {
                    self.order.release(hold);
                }
                if next.is_none() {
                    self.order.end((running.key(peer), running.sends()));
                }
            }
            self.blame(index, begun);
            self.advance(index);
            let Some(next) = next else { return };
            self.operations[next].behind = false;
            index = next;
        }
    }

    /// Goes on with an operation that waits for nothing, and finishes it if it has no step left.
    #[inline]
    fn advance(&mut self, index: usize) {
        let is_clear = |running: &Running<H>| running.begun && running.messages == 0 && running.copies.is_empty();
        if !is_clear(&self.operations[index]) {
            return;
        }
        if self.courier.failure.is_none() {
            let proceeded = self.operations[index].proceed(&mut self.courier, index);
            self.blame(index, proceeded);
        }
        let running = &self.operations[index];
        if !running.copies.is_empty() {
            self.copying.push(index);
        } else if is_clear(running) && running.checks == 0 {
            self.finish(index);
        }
    }

    #[inline]
    pub(super) fn finish(&mut self, index: usize) {
        let Running { hold, handle, .. } = self.operations.remove(index);
        self.started -= 1;
        if let Some(hold) = hold {
            self.order.release(hold);
        }
        let result = self.courier.failure.as_ref().map_or(Ok(()), |failure| Err(failure.error.clone()));
        self.finished.push((handle.expect("only a started operation finishes"), result));
    }

    /// Goes on with the operations whose messages or copies are done, and says whether there were any.
    #[inline]
    pub(super) fn settle(&mut self) -> bool {
        let mut moved = false;
        for place in (0..self.copying.len()).rev() {
            let index = self.copying[place];
            let copies = &mut self.operations[index].copies;
            while let Some(&ticket) = copies.last() {
                let finished = self.courier.wire.copies.finished(ticket);
                // A copier that reports an error has stopped.
                if self.courier.note(finished) == Some(false) {
                    break;
                }
                copies.pop();
            }
            if copies.is_empty() {
                self.copying.swap_remove(place);
                self.advance(index);
                moved = true;
            }
        }
        while let Some(done) = self.courier.done.pop_front() {
            let index = Running::<H>::index(done.token);
            self.operations[index].take_in(done);
            self.advance(index);
            moved = true;
        }
        moved
    }
}
