//! Moves one large message as blocks, through a staging copy where the transport cannot take the
//! data as it lies. Block by block, the copies overlap the transport.

use std::collections::VecDeque;
use std::time::Instant;

use super::data::{Data, Scratch, Ticket};
use super::packet::Offer;
use super::transport::Request;
use super::wire::Wire;
use crate::model::Result;

/// The block for memory that a GPU-aware transport takes: as large as MPI's counts allow.
const LARGEST: usize = 1 << 30;
/// Otherwise either end may be staging, and a message is cut in 8, within these bounds.
const STAGED: (usize, usize) = (1 << 20, 4 << 20);

impl Wire {
    /// Whether the transport can move `data` where it lies.
    fn takes(&self, data: &Data) -> bool {
        data.run().is_some() && data.device.as_ref().is_none_or(|device| self.transport.addresses(device))
    }

    /// Memory for a packed copy of `data`, which the transport takes.
    fn staging(&self, data: &Data) -> Result<Scratch> {
        match &data.device {
            Some(device) if self.transport.addresses(device) => Scratch::on_device(device, data.len()),
            device => Scratch::on_host(device.as_ref(), data.len()),
        }
    }
}

impl Offer {
    pub fn new(wire: &Wire, data: &Data, tag: usize) -> Self {
        let chunk = match &data.device {
            Some(device) if wire.transport.addresses(device) => LARGEST,
            _ => (data.len() / 8).clamp(STAGED.0, STAGED.1),
        };
        Self { bytes: data.len(), chunk: chunk as u32, tag: tag as u32 }
    }

    fn blocks(&self) -> usize {
        self.bytes.div_ceil(self.chunk as usize)
    }

    /// Block number `index` of the message, if it lay in `data`.
    fn block(&self, data: &Data, index: usize) -> Data {
        let offset = index * self.chunk as usize;
        data.part(offset, (self.bytes - offset).min(self.chunk as usize))
    }
}

/// The sending end. Nothing moves until `go`.
pub struct Outgoing {
    pub peer: usize,
    pub offer: Offer,
    /// When to go without being cleared, because a writer waits.
    pub deadline: Option<Instant>,
    /// Whether the receiver has posted its receives, after which the tag may be used again.
    pub cleared: bool,
    source: Data,
    going: bool,
    staging: Option<Scratch>,
    /// How many blocks have been staged or are being, and the copies that are not yet sent.
    staged: usize,
    copies: VecDeque<Ticket>,
    sent: usize,
    requests: VecDeque<Request>,
}

impl Outgoing {
    pub fn new(peer: usize, offer: Offer, source: Data) -> Self {
        let (deadline, cleared, going, staging, staged, copies, sent, requests) = Default::default();
        Self { peer, offer, deadline, cleared, source, going, staging, staged, copies, sent, requests }
    }

    /// Lets the blocks go. With `buffered` they go from a copy, so the source is free without the peer.
    pub fn go(&mut self, wire: &Wire, buffered: bool) -> Result<()> {
        if !self.going && (buffered || !wire.takes(&self.source)) {
            self.staging = Some(wire.staging(&self.source)?);
        }
        self.going = true;
        Ok(())
    }

    pub fn is_going(&self) -> bool {
        self.going
    }

    /// Whether the transport has every block, and so needs only its own progress.
    pub fn is_sent(&self) -> bool {
        self.sent == self.offer.blocks()
    }

    /// Whether the source is no longer needed.
    pub fn is_released(&self) -> bool {
        self.is_sent() && (self.staging.is_some() || self.requests.is_empty())
    }

    pub fn is_over(&self) -> bool {
        self.is_sent() && self.requests.is_empty() && self.cleared
    }

    /// The size of a copy that waits for its receiver.
    pub fn buffered(&self) -> usize {
        if self.staging.is_some() && !self.cleared { self.offer.bytes } else { 0 }
    }

    /// Does what can be done, and says whether there was anything.
    pub fn advance(&mut self, wire: &mut Wire) -> Result<bool> {
        let before = (self.staged, self.sent, self.requests.len());
        while self.going && self.staged < self.offer.blocks() {
            let ticket = match &self.staging {
                Some(staging) => {
                    let [to, from] = [&staging.data, &self.source].map(|data| self.offer.block(data, self.staged));
                    // SAFETY: the source is held until it is released, and the staging is this message's.
                    unsafe { wire.copies.start(&to, &from) }?
                }
                None => Ticket::default(),
            };
            self.copies.push_back(ticket);
            self.staged += 1;
            self.send_staged(wire)?;
        }
        self.send_staged(wire)?;
        while let Some(&request) = self.requests.front()
            && wire.transport.test(request)?
        {
            self.requests.pop_front();
        }
        Ok(before != (self.staged, self.sent, self.requests.len()))
    }

    fn send_staged(&mut self, wire: &mut Wire) -> Result<()> {
        while let Some(&ticket) = self.copies.front()
            && wire.copies.finished(ticket)?
        {
            let block = self.offer.block(self.staging.as_ref().map_or(&self.source, |s| &s.data), self.sent);
            // SAFETY: the staging is kept, or else the source is held, until the requests have ended.
            self.requests.push_back(unsafe { wire.transport.send(self.peer, self.offer.tag, block.into_block()) }?);
            self.copies.pop_front();
            self.sent += 1;
        }
        Ok(())
    }
}

/// The receiving end. All its receives are posted at once, so the transport can finish alone.
pub struct Incoming {
    offer: Offer,
    destination: Data,
    staging: Option<Scratch>,
    requests: VecDeque<Request>,
    /// The last copy out of the staging. They finish in order.
    copy: Ticket,
    over: bool,
}

impl Incoming {
    /// # Safety
    /// `destination` has the offer's length, and stays valid and untouched until this is over.
    pub unsafe fn start(wire: &mut Wire, peer: usize, offer: Offer, destination: Data) -> Result<Self> {
        let staging = if wire.takes(&destination) { None } else { Some(wire.staging(&destination)?) };
        let landing = staging.as_ref().map_or(&destination, |staging| &staging.data);
        // SAFETY: the caller's promise; the staging is kept until the requests have ended.
        let receive =
            |index| unsafe { wire.transport.receive(peer, offer.tag, offer.block(landing, index).into_block()) };
        let requests = (0..offer.blocks()).map(receive).collect::<Result<_>>()?;
        Ok(Self { offer, destination, staging, requests, copy: Ticket::default(), over: false })
    }

    /// Does what can be done, and says whether there was anything.
    pub fn advance(&mut self, wire: &mut Wire) -> Result<bool> {
        let before = self.requests.len();
        while let Some(&request) = self.requests.front()
            && wire.transport.test(request)?
        {
            let index = self.offer.blocks() - self.requests.len();
            self.requests.pop_front();
            if let Some(staging) = &self.staging {
                let [to, from] = [&self.destination, &staging.data].map(|data| self.offer.block(data, index));
                // SAFETY: the promise made to `start`; this block of the staging has arrived.
                self.copy = unsafe { wire.copies.start(&to, &from) }?;
            }
        }
        self.over = self.requests.is_empty() && wire.copies.finished(self.copy)?;
        Ok(before != self.requests.len())
    }

    pub fn is_over(&self) -> bool {
        self.over
    }
}
