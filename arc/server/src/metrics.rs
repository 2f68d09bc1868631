//! Figures for Prometheus. A key sees only those of the computers that it reaches.

use std::collections::HashMap;
use std::time::Duration;

use arc_aos::Error;
use arc_owner::reports::Shown;
use arc_spec::Did;
use axum::extract::{MatchedPath, State};
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::node::Node;
use crate::tokens::Scope;
use crate::wake::Counts;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const STATES: [&str; 6] = ["running", "paused", "hibernated", "stopped", "moved", "copy"];

type Labels = Vec<(&'static str, String)>;

/// The requests of each owner since the server started.
#[derive(Default)]
pub(crate) struct Traffic(Mutex<HashMap<Did, Requests>>);

#[derive(Clone)]
struct Requests {
    answered: Family<Labels, Counter>,
    seconds: Histogram,
}

impl Traffic {
    pub(crate) fn count(
        &self,
        client: &Client,
        method: &Method,
        route: &MatchedPath,
        status: StatusCode,
        took: Duration,
    ) {
        // A client can make up methods without end.
        let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let method = if known.contains(method) { method.as_str() } else { "other" };
        let labels = [("method", method), ("route", route.as_str()), ("status", status.as_str())];
        let requests = self.of(client);
        requests.answered.get_or_create(&labels.map(|(name, it)| (name, it.into())).into()).inc();
        requests.seconds.observe(took.as_secs_f64());
    }

    fn of(&self, client: &Client) -> Requests {
        let new = || Requests {
            answered: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
        };
        self.0.lock().entry(client.token.owner.clone()).or_insert_with(new).clone()
    }
}

/// Get metrics
///
/// Takes the scope `read`.
#[utoipa::path(get, path = "/v1/metrics", responses((status = 200, description = "OpenMetrics",
    body = String, content_type = "application/openmetrics-text")))]
pub(crate) async fn scrape(State(app): State<App>, client: Client) -> Answer<impl IntoResponse> {
    blocking(move || {
        let mut registry = Registry::with_prefix("arc");
        describe(&mut registry, &api::shown(&app, &client)?);
        if client.home(Scope::Read).is_ok() {
            let Requests { answered, seconds } = app.traffic.of(&client);
            registry.register("http_requests", "Requests answered", answered);
            registry.register("http_request_seconds", "Time until an answer began", seconds);
        }
        // These are of every owner's sessions, so they are for the operator alone.
        if client.home(Scope::Read).is_ok_and(|home| home.path() == app.config.home.path()) {
            capacity(&mut registry, app.scheduler.counts());
            app.node.iter().for_each(|node| of_node(&mut registry, node));
        }
        let mut text = String::new();
        encode(&mut text, &registry).map_err(Error::failed)?;
        Ok(([(header::CONTENT_TYPE, FORMAT)], text))
    })
    .await
}

fn capacity(registry: &mut Registry, counts: Counts) {
    let Counts { awake, queued, wakes, refusals, preemptions, firings } = counts;
    registry.register("awake", "Sessions that are up or starting", ConstGauge::new(awake));
    registry.register("queued", "Sessions that wait for room", ConstGauge::new(queued));
    for (name, help, count) in [
        ("wakes", "Sessions that were given room", wakes),
        ("refusals", "Requests refused for want of room", refusals),
        ("preemptions", "Sessions put to sleep to make room", preemptions),
        ("firings", "Timers that have fired", firings),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
}

fn of_node(registry: &mut Registry, node: &Node) {
    registry.register("held", "Computers that this node has", ConstGauge::new(node.count() as u64));
    let requests = Family::<Labels, Counter>::default();
    for ((verb, of), count) in node.member.fleet.requests() {
        requests.get_or_create(&vec![("verb", verb.into()), ("of", of)]).inc_by(count);
    }
    registry.register("store_requests", "Requests to the store", requests);
}

fn describe(registry: &mut Registry, computers: &[Shown]) {
    let mut gauges = |name: &str, help: &str, label, values: Vec<(&str, u64)>| {
        let family = Family::<Labels, Gauge>::default();
        for (of, value) in values {
            family
                .get_or_create(&vec![(label, of.into())])
                .set(value.try_into().unwrap_or(i64::MAX));
        }
        registry.register(name, help, family);
    };
    let count = |state| (state, computers.iter().filter(|it| it.state == state).count() as u64);
    gauges("computers", "Computers in each state", "state", STATES.map(count).into());
    let mut each = |name, help, value: fn(&Shown) -> u64| {
        let values = computers.iter().map(|it| (it.name.as_str(), value(it)));
        gauges(name, help, "computer", values.collect());
    };
    each("sessions_up", "Sessions whose sandboxes are up", |it| it.sessions.len() as u64);
    each("log_entries", "Entries in the log", |it| it.log.size);
    each("requests_waiting", "Requests that wait for the owner", |it| it.requests as u64);
    each("effects_unknown", "Requests whose effect is unknown", |it| it.effects as u64);
}
