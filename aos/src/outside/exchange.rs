//! One request that was admitted: its bytes as they pass, and its result.

use std::sync::Arc;

use arc_gateway::{Direction, Fate, Pass, Refusal, Report, Route};
use arc_spec::{Cost, Meter, Net, Usage};
use parking_lot::Mutex;

use super::refusals::{self, Reason};
use super::{Border, Network};
use crate::kept::Body;
use crate::monitor::{Door, Stop};

pub(crate) struct Exchange {
    network: Arc<Network>,
    door: Arc<Door>,
    began: u64,
    net: Net,
    route: Arc<Route>,
    /// What was sent and what was received, until the result is recorded.
    bodies: Mutex<Option<[Body; 2]>>,
}

/// What a model's usage costs. Should there be no prices, it costs all that there is.
pub(super) fn model_cost(usage: &arc_gateway::Usage, network: &Network) -> Cost {
    let price = network.prices().map_or(arc_spec::Budget::MAX_LIMIT, |prices| prices.price(usage));
    Cost::of(Meter::Tokens, usage.total()).plus(Cost::of(Meter::MicroUsd, price))
}

impl Exchange {
    pub(super) fn new(
        border: &Border,
        began: u64,
        net: Net,
        route: Arc<Route>,
        keep: bool,
    ) -> Self {
        let store = Some(&border.network.store).filter(|_| keep);
        let bodies = Mutex::new(Some([Body::new(store), Body::new(store)]));
        Self {
            network: border.network.clone(),
            door: border.door.clone(),
            began,
            net,
            route,
            bodies,
        }
    }

    pub(super) fn began(&self) -> u64 {
        self.began
    }

    /// A refusal that comes too late to mean that nothing happened.
    fn cut(&self, stop: Stop) -> Refusal {
        let mut refusal = refusals::of_stop(stop, &self.net);
        refusal.message.insert_str(
            0,
            "This request was cut off after it was let through, so it may have taken effect. ",
        );
        refusal.details.insert("sent".into(), true.into());
        refusal
    }

    fn record(&self, Report { fate, failure, usage }: Report) {
        let Some([sent, received]) = self.bodies.lock().take() else { return };
        let unkept = sent
            .finish()
            .and(received.finish())
            .err()
            .map(|_| "its payload could not be kept".into());
        let mut cost =
            usage.as_ref().map_or(Cost::default(), |usage| model_cost(usage, &self.network));
        if fate != Fate::Unsent {
            (cost[Meter::Calls], cost[Meter::Write], cost[Meter::Read]) =
                (1, sent.len(), received.len());
        }
        let status = if let Fate::Answered(status) = fate { Some(status) } else { None };
        self.door.land(self.began, cost, failure.or(unkept), |net| {
            net.status = status;
            net.unknown = fate != Fate::Unsent && net.is_in_doubt();
            (net.sent, net.received) =
                (sent.digest().filter(|_| fate != Fate::Unsent), received.digest());
            net.usage = usage.map(
                |arc_gateway::Usage {
                     model,
                     input,
                     output,
                     cache_read,
                     cache_write,
                     estimated,
                 }| {
                    Usage { model, input, output, cache_read, cache_write, estimated }
                },
            );
        });
    }
}

impl Pass for Exchange {
    fn route(&self) -> Arc<Route> {
        self.route.clone()
    }

    fn carry(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal> {
        let (index, meter) =
            if direction == Direction::Sent { (0, Meter::Write) } else { (1, Meter::Read) };
        let unrecorded = || Reason::Unrecorded.refusal(&self.net);
        let mut bodies = self.bodies.lock();
        let body = &mut bodies.as_mut().ok_or_else(unrecorded)?[index];
        self.door
            .carry(self.began, meter, body.len() + bytes.len() as u64)
            .map_err(|stop| self.cut(stop))?;
        body.add(bytes).map_err(|_| unrecorded())
    }

    async fn withdrawn(&self) -> Refusal {
        let mut narrowed = self.network.monitor.narrowings();
        loop {
            if let Err(stop) = self.door.carry(self.began, Meter::Read, 0) {
                return self.cut(stop);
            }
            let _ = narrowed.changed().await;
        }
    }

    async fn settle(&self, report: Report) {
        self.record(report);
    }
}

/// The gateway settles all that it was handed, so this is one whose client left before that.
impl Drop for Exchange {
    fn drop(&mut self) {
        self.record(Report {
            fate: Fate::Unsent,
            failure: Some("it was given up before it left".into()),
            usage: None,
        });
    }
}
