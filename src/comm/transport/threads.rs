//! The transport between ranks that are threads of one process. A receiver copies each block
//! straight out of the sender's memory.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::queue::SegQueue;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Block, Endpoint, Request, Transport};
use crate::comm::data::{Copies, Data, Ticket};
use crate::device::{Device, DeviceKind};
use crate::model::Result;

/// A sender, and its tag.
type Lane = (usize, u32);

/// A block that has been sent, and the flag that its receiver sets when it has taken it.
type Parcel = (Block, Arc<AtomicBool>);

#[derive(Default)]
struct Mailbox {
    packets: SegQueue<(usize, Vec<u8>)>,
    parcels: Mutex<FxHashMap<Lane, VecDeque<Parcel>>>,
}

enum Pending {
    Send(Arc<AtomicBool>),
    Receive(Lane, Data),
    Copy(Ticket, Arc<AtomicBool>),
}

struct Threads {
    rank: usize,
    mailboxes: Arc<[Mailbox]>,
    pending: Slab<Pending>,
    copies: Copies,
}

/// The endpoints of `size` ranks, in rank order.
pub fn connect(size: usize) -> Vec<Endpoint> {
    let mailboxes: Arc<[Mailbox]> = (0..size).map(|_| Mailbox::default()).collect();
    let endpoint = |rank| {
        let transport = Threads { rank, mailboxes: mailboxes.clone(), pending: Slab::new(), copies: Copies::default() };
        let abort = || std::process::exit(1);
        Endpoint {
            rank,
            size,
            rank_on_node: rank,
            sharers: size,
            gpu_aware: Some(true),
            abort,
            transport: Box::new(transport),
        }
    };
    (0..size).map(endpoint).collect()
}

impl Mailbox {
    fn take(&self, lane: Lane) -> Option<Parcel> {
        let mut parcels = self.parcels.lock();
        let Entry::Occupied(mut queue) = parcels.entry(lane) else { return None };
        if queue.get().len() == 1 { queue.remove().pop_front() } else { queue.get_mut().pop_front() }
    }
}

impl Transport for Threads {
    fn post(&mut self, peer: usize, head: &[u8], body: &[u8]) -> Result<()> {
        self.mailboxes[peer].packets.push((self.rank, [head, body].concat()));
        Ok(())
    }

    fn poll(&mut self, packet: &mut Vec<u8>) -> Result<Option<usize>> {
        let Some((sender, bytes)) = self.mailboxes[self.rank].packets.pop() else { return Ok(None) };
        *packet = bytes;
        Ok(Some(sender))
    }

    fn flushed(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn addresses(&self, device: &Device) -> bool {
        device.kind() != DeviceKind::Sim
    }

    unsafe fn send(&mut self, peer: usize, tag: u32, block: Block) -> Result<Request> {
        let taken = Arc::new(AtomicBool::new(false));
        self.mailboxes[peer].parcels.lock().entry((self.rank, tag)).or_default().push_back((block, taken.clone()));
        Ok(Request(self.pending.insert(Pending::Send(taken))))
    }

    unsafe fn receive(&mut self, peer: usize, tag: u32, block: Block) -> Result<Request> {
        Ok(Request(self.pending.insert(Pending::Receive((peer, tag), block.into()))))
    }

    fn test(&mut self, Request(index): Request) -> Result<bool> {
        let pending = &mut self.pending[index];
        if let Pending::Receive(lane, to) = pending
            && let Some((from, taken)) = self.mailboxes[self.rank].take(*lane)
        {
            // SAFETY: `send` and `receive` were promised both blocks until `taken` is set.
            let ticket = unsafe { self.copies.start(to, &from.into()) }?;
            *pending = Pending::Copy(ticket, taken);
        }
        let finished = match pending {
            Pending::Send(taken) => taken.load(Ordering::Acquire),
            Pending::Receive(..) => false,
            Pending::Copy(ticket, taken) => {
                let copied = self.copies.finished(*ticket)?;
                taken.store(copied, Ordering::Release);
                copied
            }
        };
        if finished {
            self.pending.remove(index);
        }
        Ok(finished)
    }
}
