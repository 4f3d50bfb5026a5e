//! The two NoCs: when each step of a request happens. The chip then moves the bytes.
//!
//! Requests and the data of reads contend for every link on their way. Acknowledgements are single flits on channels of
//! their own, and take a fixed time.

mod calendar;
mod links;
mod memories;
mod multicast;
mod request;
mod torus;

use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::CoreGrid;
use lensing_chip::memory_map::Risc;
use lensing_chip::niu::{CONTROL_LINKED, CONTROL_RESERVE_PATH};

use crate::chip::Options;
use crate::fault::{Result, require};
use crate::pci::Fault;
use crate::schedule::Schedule;
use crate::timing::noc::{ACCEPT, ATOMIC, ENTER, HOP, LEAVE, TURN};
use calendar::Calendar;
use links::{LaneId, Links, REPLY_CHANNEL, Worm};
use memories::{Memories, ServiceTimes};
use multicast::{Reservation, Stop};
pub use request::{
    InitiatorId, InitiatorRegisters, NocEndpoint, NocRequest, Rectangle, RequestKind,
};
use torus::{ROUTERS, Router, Way};

/// Names a request until it is complete.
pub type TransferId = u32;

/// The bytes of a write that L1 takes as one.
pub const LINE_BYTES: u32 = 16;

/// What a schedule can delay. Each is one of its parties.
enum Delayed {
    Start,
    Write,
    Read,
    Ack,
}

/// A moment in the life of a request.
#[derive(Clone, Copy)]
pub enum TransferStep {
    /// The head of its packet reaches a router.
    Hop,
    /// A multicast tries for its path.
    Reserve,
    /// A multicast has its path.
    Stream,
    /// The initiator is free again.
    Accept,
    /// The data is read: when a write leaves, or when a read returns. So a source that changes too early shows.
    Fetch,
    /// The last line of its data lands ahead of the rest. Only schedules do this.
    LandLastLine(NocEndpoint),
    /// The data lands, or the atomic is done.
    Land(NocEndpoint),
    /// The last of its replies is back. This comes last, even if it wants none.
    Complete { replies: u8 },
}

#[derive(Clone, Copy)]
pub enum NocEvent {
    Transfer(TransferId, TransferStep),
    LaneFree(LaneId),
    /// A store that a schedule held back reaches L1.
    StoreLands {
        core: u8,
        risc: Risc,
    },
}

struct NocTransfer {
    request: NocRequest,
    worm: Worm,
    /// The request is linked to the one before, and so has its path already.
    continues: bool,
    is_returning: bool,
}

/// The state of one Tensix core's interface to one NoC.
#[derive(Clone, Copy, Default)]
struct Interface {
    /// The interface's last request, if that was linked to the next.
    linked: Option<NocRequest>,
    /// When its last request set off. They leave in order.
    started: u64,
    /// When the last write to it lands. Those do not overtake each other, and reads do not overtake them.
    written: u64,
}

pub struct Nocs {
    grid: CoreGrid,
    allows_crossing: bool,
    /// Where the management firmware reads DRAM, if it says so.
    ports: Option<DramPorts>,
    schedule: Schedule,
    calendar: Calendar<NocEvent>,
    transfers: Vec<NocTransfer>,
    vacant: Vec<TransferId>,
    links: Links,
    memories: Memories,
    interfaces: Vec<[Interface; 2]>,
    reservations: Vec<Reservation>,
    /// Room for working out a multicast's route.
    tree: Vec<Stop>,
    receivers: Vec<(Router, u8)>,
}

impl Nocs {
    pub fn new(options: &Options) -> Self {
        Self {
            grid: options.grid,
            allows_crossing: options.crossing_multicasts,
            ports: options.dram_ports(),
            schedule: Schedule::new(options.schedule),
            calendar: Calendar::new(),
            transfers: Vec::new(),
            vacant: Vec::new(),
            links: Links::new(),
            memories: Memories::new(options.clock_hz),
            interfaces: vec![Default::default(); options.grid.cores() as usize],
            reservations: vec![Reservation::default(); ROUTERS],
            tree: Vec::new(),
            receivers: Vec::new(),
        }
    }

    pub fn earliest(&self) -> u64 {
        self.calendar.earliest()
    }

    pub fn request(&self, id: TransferId) -> NocRequest {
        self.transfers[id as usize].request
    }

    /// Says whose request a fault is about.
    pub fn locate(&self, id: TransferId, Fault(reason): Fault) -> Fault {
        let InitiatorId { core, noc, .. } = self.request(id).origin;
        Fault(format!(
            "Tensix core {}, a request on NoC {noc}: {reason}",
            self.grid.node(core.into())
        ))
    }

    /// Starts the request that a RISC-V core made at `time`.
    pub fn send(
        &mut self,
        origin: InitiatorId,
        registers: InitiatorRegisters,
        time: u64,
    ) -> Result<NocRequest> {
        let request = NocRequest::new(self.grid, origin, registers)?;
        if let Some(ports) = self.ports
            && let Some(bank) = request.node.dram_bank()
        {
            require!(
                origin.noc == 0 || request.node != ports.node(bank, 0),
                "NoC 1 shares the management firmware's port of DRAM bank {bank}, which hangs the chip"
            );
        }
        let start = time + ACCEPT + self.delay(Delayed::Start, origin.core);
        let interface = &mut self.interfaces[usize::from(origin.core)][usize::from(origin.noc)];
        let earlier = std::mem::replace(
            &mut interface.linked,
            request.has(CONTROL_LINKED).then_some(request),
        );
        require!(
            earlier.is_none_or(|earlier| earlier.has_same_path_as(&request)),
            "the request is linked to one with another path, which breaks the NoC"
        );
        let is_multicast = matches!(request.kind, RequestKind::Multicast(_));
        let continues = earlier.is_some();
        require!(
            !is_multicast || continues || request.has(CONTROL_RESERVE_PATH),
            "a multicast that does not reserve its path is not modelled"
        );
        interface.started = interface.started.max(start);
        let start = interface.started;

        let bytes = if request.carries_data() {
            request.length
        } else {
            0
        };
        let worm = Worm::new(
            self.source(&request),
            Router::of(request.node, origin.noc),
            request.channel(),
            bytes,
            0,
        );
        let transfer = NocTransfer {
            request,
            worm,
            continues,
            is_returning: false,
        };
        let id = self
            .vacant
            .pop()
            .unwrap_or(self.transfers.len() as TransferId);
        match self.transfers.get_mut(id as usize) {
            Some(vacant) => *vacant = transfer,
            None => self.transfers.push(transfer),
        }
        self.calendar
            .add(start, NocEvent::Transfer(id, TransferStep::Hop));
        Ok(request)
    }

    /// Has [`Self::next_before`] give an event back at `time`.
    pub fn remind(&mut self, time: u64, event: NocEvent) {
        self.calendar.add(time, event);
    }

    /// Moves packets on until something happens that the chip must act on.
    #[inline]
    pub fn next_before(&mut self, horizon: u64) -> Result<Option<(u64, NocEvent)>> {
        while let Some((time, event)) = self.calendar.take_before(horizon) {
            match event {
                NocEvent::Transfer(id, TransferStep::Hop) => {
                    if self.links.ask(
                        id,
                        &self.transfers[id as usize].worm,
                        time,
                        &mut self.calendar,
                    ) {
                        self.advance(id, time);
                    }
                }
                NocEvent::LaneFree(lane) => {
                    let id = self.links.next_in_turn(lane);
                    self.links
                        .stop_waiting(&self.transfers[id as usize].worm, &mut self.calendar);
                    self.advance(id, time);
                }
                NocEvent::Transfer(id, step @ (TransferStep::Reserve | TransferStep::Stream)) => {
                    let RequestKind::Multicast(to) = self.request(id).kind else {
                        unreachable!("only multicasts do")
                    };
                    match step {
                        TransferStep::Reserve => self
                            .reserve(id, to, time)
                            .map_err(|fault| self.locate(id, fault))?,
                        _ => self.stream(id, to, time),
                    }
                }
                _ => {
                    if let NocEvent::Transfer(id, TransferStep::Complete { .. }) = event {
                        self.vacant.push(id);
                    }
                    return Ok(Some((time, event)));
                }
            }
        }
        Ok(None)
    }

    /// Gives a packet the lane that it asked for.
    #[inline]
    fn advance(&mut self, id: TransferId, time: u64) {
        let NocTransfer {
            request,
            worm,
            continues,
            is_returning,
        } = &mut self.transfers[id as usize];
        let way = self.links.take(worm, time, &mut self.calendar);
        let mut add = |time, step| self.calendar.add(time, NocEvent::Transfer(id, step));
        match way {
            Way::X | Way::Y => add(time + HOP, TransferStep::Hop),
            Way::In if *is_returning => add(time + ENTER, TransferStep::Hop),
            Way::In => {
                add(time, TransferStep::Accept);
                if let RequestKind::Multicast(_) = request.kind {
                    let step = if *continues {
                        TransferStep::Stream
                    } else {
                        TransferStep::Reserve
                    };
                    return add(time, step);
                }
                add(time + ENTER, TransferStep::Hop);
            }
            Way::Out => return self.arrive(id, time),
        }
        self.fetch_on_departure(id);
    }

    #[inline]
    fn fetch_on_departure(&mut self, id: TransferId) {
        let NocTransfer { request, worm, .. } = &mut self.transfers[id as usize];
        if let (Some(time), RequestKind::Write(_)) = (worm.departure(), request.kind) {
            self.calendar
                .add(time, NocEvent::Transfer(id, TransferStep::Fetch));
        }
    }

    /// The head of a unicast packet leaves the NoC at `time`.
    fn arrive(&mut self, id: TransferId, time: u64) {
        let NocTransfer {
            request,
            is_returning,
            ..
        } = self.transfers[id as usize];
        let NocRequest {
            origin,
            kind,
            remote,
            length,
            ..
        } = request;
        let service = match kind {
            RequestKind::Write(to) => self.memories.serve(to, remote, length, true, time),
            RequestKind::Read(from) if !is_returning => {
                let written = self
                    .last_write(from, origin.noc)
                    .map_or(0, |written| *written);
                self.memories.serve(
                    from,
                    remote,
                    length,
                    false,
                    written.max(time + 1 + LEAVE) + TURN,
                )
            }
            _ => ServiceTimes::default(),
        };
        let worm = &mut self.transfers[id as usize].worm;
        worm.tail = worm.tail.max(service.taken);
        self.links.free_all(worm, &mut self.calendar);
        let arrived = worm.tail + LEAVE;
        self.fetch_on_departure(id);

        let (near, far) = (self.source(&request), Router::of(request.node, origin.noc));
        let completed = match kind {
            RequestKind::Read(_) if !is_returning => {
                let worm = Worm::new(
                    far,
                    near,
                    REPLY_CHANNEL,
                    length,
                    service.end + service.latency,
                );
                self.transfers[id as usize] = NocTransfer {
                    request,
                    worm,
                    continues: false,
                    is_returning: true,
                };
                return self.calendar.add(
                    service.start + service.latency,
                    NocEvent::Transfer(id, TransferStep::Hop),
                );
            }
            RequestKind::Read(_) => {
                self.calendar
                    .add(arrived, NocEvent::Transfer(id, TransferStep::Fetch));
                let landed = arrived + self.delay(Delayed::Read, origin.core);
                self.land(id, NocEndpoint::Core(origin.core), arrived, landed);
                landed
            }
            RequestKind::Write(to) => {
                self.land_write(id, to, arrived + service.latency) + TURN + self.flight(far, near)
            }
            RequestKind::Increment { core, .. } => {
                self.calendar.add(
                    arrived,
                    NocEvent::Transfer(id, TransferStep::Land(NocEndpoint::Core(core))),
                );
                arrived + ATOMIC + TURN + self.flight(far, near)
            }
            RequestKind::Multicast(_) => unreachable!("those stream"),
        };
        self.calendar.add(
            completed,
            NocEvent::Transfer(id, TransferStep::Complete { replies: 1 }),
        );
    }

    fn last_write(&mut self, endpoint: NocEndpoint, noc: u8) -> Option<&mut u64> {
        let NocEndpoint::Core(core) = endpoint else {
            return None;
        };
        Some(&mut self.interfaces[usize::from(core)][usize::from(noc)].written)
    }

    /// Returns when a write lands whose last flit has `arrived`. Only atomics can overtake it.
    fn land_write(&mut self, id: TransferId, to: NocEndpoint, arrived: u64) -> u64 {
        let origin = self.request(id).origin;
        let mut earliest = arrived;
        let mut landed = arrived + self.delay(Delayed::Write, origin.core);
        if self.schedule.is_on()
            && let Some(written) = self.last_write(to, origin.noc)
        {
            earliest = earliest.max(*written);
            landed = landed.max(*written);
            *written = landed;
        }
        self.land(id, to, earliest, landed);
        landed
    }

    fn land(&mut self, id: TransferId, to: NocEndpoint, earliest: u64, landed: u64) {
        if earliest < landed && self.request(id).length > LINE_BYTES {
            self.calendar.add(
                earliest,
                NocEvent::Transfer(id, TransferStep::LandLastLine(to)),
            );
        }
        self.calendar
            .add(landed, NocEvent::Transfer(id, TransferStep::Land(to)));
    }

    fn source(&self, request: &NocRequest) -> Router {
        Router::of(
            self.grid.node(request.origin.core.into()),
            request.origin.noc,
        )
    }

    /// How long an acknowledgement takes.
    fn flight(&mut self, from: Router, to: Router) -> u64 {
        ENTER + HOP * from.hops(to) + LEAVE + self.delay(Delayed::Ack, 0)
    }

    fn delay(&mut self, what: Delayed, core: u8) -> u64 {
        self.schedule
            .delay((what as u64 + 1) << 16 | u64::from(core))
    }
}
