//! Carries messages between the data of two ranks, and holds the world's failure.
//!
//! Invariant: each send and receive yields one `Done`, and only when nothing will touch its data
//! again. So a failure cancels nothing in the transport: every offered message is still received,
//! into scratch memory if nobody wants it.

use std::collections::VecDeque;
use std::slice;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use slab::Slab;

use super::data::{Data, Scratch, Ticket};
use super::flow::{Flow, RELUCTANCE};
use super::mailroom::{Arrival, Key, Payload, Shelf, Wanted};
use super::packet::{Header, Offer, Purpose};
use super::transfer::{Incoming, Outgoing};
use super::wire::{Stamp, Wire};
use crate::model::{Error, ErrorKind, Result};

/// A message up to this size travels in a packet, without waiting for its receive.
const SMALL: usize = 16 << 10;
/// Past this many bytes of copies that wait for receivers, another is made only after `RELUCTANCE`.
const BUFFERED: usize = 256 << 20;

/// A send or a receive that has let go of its data.
pub struct Done {
    pub token: usize,
    pub peer: usize,
    /// How much was received.
    pub bytes: usize,
    /// What a receive with no destination got.
    pub kept: Option<Scratch>,
}

/// Why the world has failed.
#[derive(Clone)]
pub struct Failure {
    pub error: Error,
    /// Whether this rank found it, rather than heard of it.
    pub own: bool,
}

/// A send that has not been posted, because it or an earlier one is being packed, or held back.
struct Queued {
    key: Key,
    stamp: Stamp,
    from: Data,
    token: usize,
    packing: Option<(Ticket, Scratch)>,
    urged: bool,
}

pub struct Courier {
    pub wire: Wire,
    pub failure: Option<Failure>,
    pub done: VecDeque<Done>,
    /// For each peer.
    pub flows: Vec<Flow>,
    wanted: Shelf<Wanted>,
    arrived: Shelf<Arrival>,
    queued: VecDeque<Queued>,
    /// By tag. The token is there until the source is released.
    outgoing: Slab<(Outgoing, Option<usize>)>,
    incoming: Vec<(Incoming, Done)>,
    /// Small messages on their way from scratch memory to a device.
    uploads: Vec<(Ticket, Scratch, Done)>,
    /// Offers that nobody wants, with their senders. They are received one at a time.
    unwanted: Vec<(usize, Offer)>,
    /// The senders and tags of offers that were diverted before their receives came.
    diverted: FxHashSet<(usize, u32)>,
    /// Which ranks will start no more messages.
    left: Vec<bool>,
}

/// The token of a receive that nobody waits for.
const NOBODY: usize = usize::MAX;

impl Done {
    #[inline]
    fn new(token: usize, peer: usize) -> Self {
        Self { token, peer, bytes: 0, kept: None }
    }
}

impl Courier {
    pub fn new(wire: Wire) -> Self {
        let (failure, done, wanted, arrived, queued, outgoing, incoming, uploads, unwanted, diverted) =
            Default::default();
        let (flows, left) = (vec![Flow::default(); wire.size], vec![false; wire.size]);
        Self {
            wire,
            failure,
            done,
            flows,
            wanted,
            arrived,
            queued,
            outgoing,
            incoming,
            uploads,
            unwanted,
            diverted,
            left,
        }
    }

    /// Fails the world, unless it has failed already.
    #[cold]
    pub fn fail(&mut self, error: Error, own: bool) {
        if self.failure.is_some() {
            return;
        }
        if own {
            // If the transport is broken too, the watchdog ends the job.
            let _ = self.wire.tell_all(Purpose::Failed, error.to_string().as_bytes());
        }
        self.failure = Some(Failure { error, own });
        self.done.extend(self.wanted.drain().map(|wanted| Done::new(wanted.token, wanted.stamp.rank)));
        for (stamp, payload) in self.arrived.drain() {
            if let Payload::Offer(offer) = payload {
                self.unwanted.push((stamp.rank, offer));
            }
        }
    }

    /// Fails the world if `result` is an error of this rank's own.
    #[inline]
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fail(error.context(format_args!("rank {}", self.wire.rank)), true)).ok()
    }

    fn complain(&mut self, message: String) {
        self.fail(Error::new(ErrorKind::Communication, message), true);
    }

    /// Starts a send. Those under one key arrive in order.
    ///
    /// # Safety
    /// `from` stays valid and unwritten until the token is done.
    #[inline]
    pub unsafe fn send(&mut self, key: Key, stamp: Stamp, from: Data, token: usize) {
        let mut send = Queued { key, stamp, from, token, packing: None, urged: false };
        let from = &send.from;
        if (1..=SMALL).contains(&from.len()) && (from.device.is_some() || from.run().is_none()) {
            let packing = Scratch::on_host(from.device.as_ref(), from.len()).and_then(|scratch| {
                // SAFETY: the caller's promise; the scratch is kept until the copy has finished.
                Ok((unsafe { self.wire.copies.start(&scratch.data, from) }?, scratch))
            });
            send.packing = self.note(packing);
        }
        let now = self.queued.is_empty() && send.packing.is_none() && (key.collective || self.flows[key.peer].admits());
        if now { self.post(send) } else { self.queued.push_back(send) }
    }

    #[inline]
    fn post(&mut self, Queued { key, stamp, from, token, packing, urged }: Queued) {
        let Key { peer, context, collective, number } = key;
        if self.failure.is_some() {
            return self.done.push_back(Done::new(token, peer));
        }
        let Stamp { site, call, .. } = stamp;
        let header = |purpose, receipt| Header { purpose, collective, receipt, context, number, site, call };
        let introduced = self.wire.introduce(peer, site);
        if from.len() <= SMALL {
            let body = match packing.as_ref().map_or(&from, |(_, scratch)| &scratch.data).run() {
                // SAFETY: small data is a run of host memory, or has been packed into one.
                Some(first) if from.len() > 0 => unsafe { slice::from_raw_parts(first, from.len()) },
                _ => &[],
            };
            // Ranks keep step in collectives by themselves.
            let receipt = if collective { 0 } else { self.flows[peer].charge(body.len()) };
            let posted = introduced.and_then(|()| self.wire.post(peer, header(Purpose::Message, receipt), body));
            self.note(posted);
            return self.done.push_back(Done::new(token, peer));
        }
        let offer = Offer::new(&self.wire, peer, &from, self.outgoing.vacant_key());
        let mut outgoing = Outgoing::new(peer, offer, from);
        let posted =
            introduced.and_then(|()| self.wire.post(peer, header(Purpose::Offer, 0), bytemuck::bytes_of(&offer)));
        if self.note(posted).is_none() {
            return self.done.push_back(Done::new(token, peer));
        }
        // A collective's receive is sure to come, so its blocks need not wait to be cleared.
        let advanced = outgoing.advance(&mut self.wire, collective);
        self.outgoing.insert((outgoing, Some(token)));
        self.note(advanced);
        if urged {
            self.urge(token);
        }
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// The destination stays valid and untouched until the token is done.
    #[inline]
    pub unsafe fn receive(&mut self, key: Key, wanted: Wanted) {
        match self.arrived.pop(key) {
            Some((stamp, Payload::Bytes(bytes, load))) => {
                self.deliver(key, wanted, &stamp, Payload::Bytes(&bytes, load))
            }
            Some((stamp, Payload::Offer(offer))) => self.deliver(key, wanted, &stamp, Payload::Offer(offer)),
            None if self.failure.is_some() => self.done.push_back(Done::new(wanted.token, key.peer)),
            None => {
                self.wanted.push(key, wanted);
                if self.left[key.peer] {
                    self.check_leavers();
                }
            }
        }
    }

    /// Takes in a `Message` or an `Offer`.
    #[inline]
    pub fn arrive(&mut self, peer: usize, header: &Header, body: &[u8]) {
        let key = Key { peer, context: header.context, collective: header.collective, number: header.number };
        let stamp = Stamp { rank: peer, site: header.site, call: header.call };
        let payload = match header.purpose {
            Purpose::Offer => Payload::Offer(bytemuck::pod_read_unaligned(body)),
            _ => Payload::Bytes(body, header.receipt),
        };
        match (self.wanted.pop(key), payload) {
            (Some(wanted), payload) => return self.deliver(key, wanted, &stamp, payload),
            (None, Payload::Offer(offer)) if self.failure.is_some() => self.unwanted.push((peer, offer)),
            (None, Payload::Bytes(..)) if self.failure.is_some() => {}
            (None, Payload::Offer(offer)) => self.arrived.push(key, (stamp, Payload::Offer(offer))),
            (None, Payload::Bytes(bytes, load)) => {
                self.arrived.push(key, (stamp, Payload::Bytes(bytes.to_vec(), load)))
            }
        }
        if self.left[self.wire.rank] {
            self.check_leavers();
        }
    }

    #[inline]
    fn deliver(&mut self, key: Key, wanted: Wanted, sent: &Stamp, payload: Payload<&[u8]>) {
        let token = wanted.token;
        match wanted.check(&self.wire, key, sent, payload.len()) {
            Ok(()) => {
                let landed = self.land(key.peer, token, wanted.to, &payload);
                if self.note(landed).is_some() {
                    return;
                }
            }
            Err(mismatch) => self.fail(mismatch, true),
        }
        self.done.push_back(Done::new(token, key.peer));
        if let Payload::Offer(offer) = payload {
            self.unwanted.push((key.peer, offer));
        }
    }

    #[inline]
    fn land(&mut self, peer: usize, token: usize, to: Option<Data>, payload: &Payload<&[u8]>) -> Result<()> {
        let mut done = Done { bytes: payload.len(), ..Done::new(token, peer) };
        let to = match to {
            Some(to) => to.part(0, done.bytes),
            None => done.kept.insert(Scratch::on_host(None, done.bytes)?).data.clone(),
        };
        if let Payload::Bytes(_, load @ 1..) = *payload {
            self.wire.post(peer, Header::notice(Purpose::Receipt, load.into()), &[])?;
        }
        match *payload {
            Payload::Offer(offer) => {
                // SAFETY: the promise made to `receive`; `done` keeps any scratch memory.
                let mut incoming = unsafe { Incoming::new(peer, offer, to) };
                if offer.relayed == 0 || self.diverted.contains(&(peer, offer.tag)) {
                    incoming.listen(&mut self.wire)?;
                    self.diverted.remove(&(peer, offer.tag));
                }
                self.incoming.push((incoming, done));
                let cleared = self.wire.post(peer, Header::notice(Purpose::Clear, offer.tag), &[]);
                self.note(cleared);
            }
            // SAFETY: as above. The packet is only read, by copies within the host, which finish at once.
            Payload::Bytes(bytes, _) => unsafe {
                let packet = Data::host(bytes.as_ptr().cast_mut(), bytes.len());
                if to.device.is_none() {
                    self.wire.copies.start(&to, &packet)?;
                    self.done.push_back(done);
                } else {
                    let pinned = Scratch::on_host(to.device.as_ref(), bytes.len())?;
                    self.wire.copies.start(&pinned.data, &packet)?;
                    self.uploads.push((self.wire.copies.start(&to, &pinned.data)?, pinned, done));
                }
            },
        }
        Ok(())
    }

    /// Takes in a `Clear`.
    pub fn clear(&mut self, tag: u32) {
        self.outgoing[tag as usize].0.cleared = true;
    }

    /// Takes in a `Relayed`.
    pub fn relayed(&mut self, peer: usize, tag: u32, slot: u32) {
        let incoming = self.incoming.iter_mut().find(|(incoming, _)| incoming.awaits(peer, tag));
        let fetched = incoming.expect("blocks are relayed only once cleared").0.fetch(&mut self.wire, slot);
        self.note(fetched);
    }

    /// Takes in a `Diverted`.
    pub fn diverted(&mut self, peer: usize, tag: u32) {
        if let Some((incoming, _)) = self.incoming.iter_mut().find(|(incoming, _)| incoming.awaits(peer, tag)) {
            let listening = incoming.listen(&mut self.wire);
            self.note(listening);
        } else {
            self.diverted.insert((peer, tag));
        }
    }

    /// Takes in a `Left`.
    pub fn leaves(&mut self, rank: usize) {
        self.left[rank] = true;
        self.check_leavers();
    }

    /// Fails the world if something waits for a rank that has left.
    #[cold]
    fn check_leavers(&mut self) {
        let own = self.wire.rank;
        let receives = self.wanted.oldest().map(|(key, wanted)| (&wanted.stamp, key.peer));
        let sends = self.arrived.oldest().map(|(_, (stamp, _))| (stamp, own));
        if let Some((stamp, rank)) =
            receives.chain(sends).filter(|&(_, rank)| self.left[rank]).min_by_key(|(s, _)| s.site)
        {
            self.complain(format!("{} is never matched: rank {rank} has finished", self.wire.describe(stamp)));
        }
    }

    /// Notes that a writer waits for this send. Unless the receiver turns up within about the time
    /// that a copy would take, the message goes from a copy.
    pub fn urge(&mut self, token: usize) {
        self.queued.iter_mut().rev().filter(|send| send.token == token).take(1).for_each(|send| send.urged = true);
        let buffered: usize = self.outgoing.iter().map(|(_, (outgoing, _))| outgoing.buffered()).sum();
        if let Some((_, (outgoing, _))) = self.outgoing.iter_mut().find(|(_, (_, holder))| *holder == Some(token)) {
            let copying = Duration::from_nanos(20_000 + outgoing.offer.bytes as u64 / 10);
            let patience = if buffered > BUFFERED { copying.max(RELUCTANCE) } else { copying };
            outgoing.deadline.get_or_insert_with(|| Instant::now() + patience);
        }
    }

    /// Makes every send go without its receiver. Says whether the transport has them all.
    pub fn flush(&mut self) -> bool {
        self.outgoing.iter_mut().for_each(|(_, (outgoing, _))| outgoing.forced = true);
        self.queued.is_empty() && self.outgoing.iter().all(|(_, (outgoing, _))| outgoing.is_sent())
    }

    /// Moves every transfer along, and says whether any moved.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if self.is_quiet() {
            return false;
        }
        let moved = self.advance_transfers();
        self.note(moved).unwrap_or(false)
    }

    fn advance_transfers(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(send) = self.queued.front()
            && (send.key.collective || self.failure.is_some() || self.flows[send.key.peer].admits())
            && self.wire.copies.finished(send.packing.as_ref().map(|(ticket, _)| *ticket).unwrap_or_default())?
        {
            let send = self.queued.pop_front().expect("it was just looked at");
            self.post(send);
            moved = true;
        }

        let Self { wire, done, .. } = self;
        for (_, (outgoing, token)) in &mut self.outgoing {
            moved |= outgoing.advance(wire, false)?;
            done.extend(token.take_if(|_| outgoing.is_released()).map(|token| Done::new(token, outgoing.peer)));
        }
        self.outgoing.retain(|_, (outgoing, _)| !outgoing.is_over());
        if self.outgoing.is_empty() {
            // Otherwise every later look would pass over the vacant places of a burst.
            self.outgoing.clear();
        }

        for index in (0..self.uploads.len()).rev() {
            if wire.copies.finished(self.uploads[index].0)? {
                done.push_back(self.uploads.swap_remove(index).2);
            }
        }
        for (incoming, _) in &mut self.incoming {
            moved |= incoming.advance(wire)?;
        }
        let over = self.incoming.extract_if(.., |(incoming, _)| incoming.is_over());
        done.extend(over.map(|(_, done)| done).filter(|done| done.token != NOBODY));
        if self.incoming.is_empty()
            && let Some((peer, offer)) = self.unwanted.pop()
        {
            self.land(peer, NOBODY, None, &Payload::Offer(offer))?;
            moved = true;
        }
        Ok(moved)
    }

    /// Whether no transfer is under way or waiting.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.outgoing.is_empty() && !self.is_moving()
    }

    /// Whether something is under way that needs no packet in order to end.
    #[inline]
    pub fn is_moving(&self) -> bool {
        !(self.queued.is_empty() && self.incoming.is_empty() && self.uploads.is_empty() && self.unwanted.is_empty())
            || self.outgoing.iter().any(|(_, (outgoing, _))| outgoing.cleared)
    }

    /// Whether a transfer holds some command's data.
    pub fn holds_data(&self) -> bool {
        self.outgoing.iter().any(|(_, (_, token))| token.is_some())
            || self.incoming.iter().any(|(_, done)| done.token != NOBODY)
            || !(self.queued.is_empty() && self.uploads.is_empty())
    }

    pub fn all_have_left(&self) -> bool {
        self.left.iter().all(|&left| left)
    }

    /// The tokens that wait for a peer, each with that peer.
    pub fn awaited(&self) -> impl Iterator<Item = (usize, usize)> {
        let sends = self.outgoing.iter().filter_map(|(_, (outgoing, token))| Some(((*token)?, outgoing.peer)));
        self.wanted.oldest().map(|(key, wanted)| (wanted.token, key.peer)).chain(sends)
    }
}
