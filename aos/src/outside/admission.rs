//! Takes one request from the sandbox's asking to a durable entry that lets it leave.

use std::sync::Arc;

use arc_gateway::{Refusal, Request, RequestKind, Route, Service, Warden};
use arc_spec::{
    Cost, Denial, Digest, Entry, MAX_UNKNOWN, Meter, Mount, Net, Permission, Scheme, Url,
};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::asking::{Asked, spell_head};
use super::credentials::placeholder;
use super::exchange::{Exchange, model_cost};
use super::refusals::{self, Reason};
use super::upstream::route;
use super::{Border, url};
use crate::kept::Body;
use crate::monitor::{Choice, Price};

const MODEL: [Meter; 2] = [Meter::Tokens, Meter::MicroUsd];

/// A request on its way through admission. Whatever it waits for, it is then decided anew.
struct Candidate<'a> {
    border: &'a Border,
    request: &'a mut Request,
    urls: Vec<Url>,
    net: Net,
    /// What `net.head` is the hash of.
    head: Option<Vec<u8>>,
    price: Price,
    /// What the owner has been asked, if they have.
    asked: Option<Asked>,
}

pub(super) async fn admit(border: &Border, request: &mut Request) -> Result<Exchange, Refusal> {
    let (_counted, mut candidate) = (border.admitting.clone(), Candidate::new(border, request)?);
    border.door.conclude().await;
    loop {
        if let Some(exchange) = candidate.advance().await? {
            border
                .network
                .monitor
                .secure(exchange.began())
                .await
                .map_err(|_| Reason::Unrecorded.refusal(&candidate.net))?;
            return Ok(exchange);
        }
    }
}

impl<'a> Candidate<'a> {
    fn new(border: &'a Border, request: &'a mut Request) -> Result<Self, Refusal> {
        let scheme = match request.service() {
            Service::Https => Scheme::Https,
            Service::Http => Scheme::Http,
            Service::Tcp => Scheme::Tcp,
        };
        let readings = std::iter::once(request.path())
            .chain(request.other_readings().iter().map(Vec::as_slice));
        let urls: Option<Vec<Url>> =
            readings.map(|path| url(scheme, request.target(), path)).collect();
        let method = match request.kind() {
            RequestKind::Plain => Some(request.method())
                .filter(|method| method.len() <= 32 && *method != Net::WEBSOCKET),
            RequestKind::WebSocket => Some(Net::WEBSOCKET),
            RequestKind::Tunnel => Some(Net::TUNNEL),
        };
        let (Some(urls), Some(method)) = (urls, method) else {
            let refusal = Reason::Malformed.refusal(&Net::default());
            border.refused(request.target(), &refusal);
            return Err(refusal);
        };
        let mut net = Net { method: method.into(), url: urls[0].to_string(), ..Net::default() };
        let head =
            (scheme != Scheme::Tcp).then(|| spell_head(request, &urls[0].origin(), |_, _| true));
        net.head = head.as_deref().map(Digest::of);
        let key = request.header("idempotency-key").filter(|_| net.is_effect());
        net.idempotency =
            key.map(|key| Digest::of(&[urls[0].origin().as_bytes(), b" ", key].concat()));

        let sure = Cost::of(Meter::Calls, 1)
            .plus(Cost::of(Meter::Write, request.content_length().unwrap_or(0)));
        // A request whose reply could not be let in, or paid for, had better not leave.
        let needed = [Meter::Read]
            .into_iter()
            .chain(MODEL.into_iter().filter(|_| net.permission() == Permission::Write));
        let least = needed.fold(sure, |least, meter| least.plus(Cost::of(meter, 1)));
        Ok(Self {
            border,
            request,
            urls,
            net,
            head,
            price: Price { sure, least, ..Price::default() },
            asked: None,
        })
    }

    /// Admits the request, refuses it, or waits for what it lacks and returns `None`.
    async fn advance(&mut self) -> Result<Option<Exchange>, Refusal> {
        let Border { network, door, .. } = self.border;
        let (mut narrowed, mut freed) = (network.monitor.narrowings(), network.monitor.freeings());
        // Held until the entry is written, so that of two twins the second sees the first.
        let mut repeats = None;
        if self.net.idempotency.is_some() {
            let index = repeats.insert(network.repeats.lock().await);
            index
                .catch_up(&network.store)
                .await
                .map_err(|_| Reason::Unrecorded.refusal(&self.net))?;
        }
        let Choice { mut entry, mount, verdict } =
            door.choose(self.net.clone(), &self.urls, self.price, |mount| {
                self.carries_secret_of(mount)
            });
        let (Some(mount), Ok(_) | Err(Denial::Unapproved | Denial::Budget)) = (mount, verdict)
        else {
            return Err(
                self.refuse(entry, Reason::Denied(verdict.err().unwrap_or(Denial::NotMounted)))
            );
        };
        if let Some(first) = self.net.idempotency.and_then(|key| repeats.as_ref()?.standing(key)) {
            return Err(self.refuse(entry, Reason::Repeated(first)));
        }
        let is_plain = self.request.kind() == RequestKind::Plain;
        let is_limited = |meters: &[Meter]| door.is_limited(&mount, meters);
        match verdict {
            Err(Denial::Budget) if door.is_reserved(&mount) => {
                drop(repeats);
                tokio::select! { _ = narrowed.changed() => (), _ = freed.changed() => () }
                return Ok(None);
            }
            Err(Denial::Budget) => return Err(self.refuse(entry, Reason::Denied(Denial::Budget))),
            // Its messages are no requests, so they could be neither counted nor approved.
            _ if !is_plain
                && (verdict.is_err()
                    || (self.request.kind() == RequestKind::WebSocket
                        && is_limited(&[Meter::Calls, MODEL[0], MODEL[1]]))) =>
            {
                return Err(self.refuse(entry, Reason::NoSocket));
            }
            _ => {}
        }
        let metered = is_plain && self.net.permission() == Permission::Write && is_limited(&MODEL);
        if metered && self.price.guess.is_zero() {
            drop(repeats);
            let most = self.request.estimate().await;
            let most = most.inspect_err(|refusal| door.refuse(entry, refusal.kind))?;
            let guess = model_cost(&most, network);
            self.price.guess = guess.combine(Cost::of(Meter::Tokens, 1), u64::max);
            return Ok(None);
        }
        // Only a request that is alone may reserve less than it could use. Otherwise what its
        // neighbours give back would let in a second that overshoots too.
        let mut price = self.price;
        if metered && door.is_reserved(&mount) {
            price.least = price.least.combine(price.guess, u64::max);
            if !door.can_pay(&entry, price) {
                drop(repeats);
                tokio::select! { _ = narrowed.changed() => (), _ = freed.changed() => () }
                return Ok(None);
            }
        }
        if verdict.is_err() {
            drop(repeats.take_if(|_| {
                self.asked.as_ref().is_none_or(|asked| !asked.is_approved(self.border))
            }));
            let Some(asked) = self.asked.as_ref().filter(|asked| asked.is_approved(self.border))
            else {
                let waited =
                    Asked::wait(&mut self.asked, self.border, self.request, &entry, narrowed).await;
                return waited.map(|()| None).map_err(|reason| self.refuse(entry, reason));
            };
            asked.spend(self.border, &mut entry);
        }
        self.send(entry, &mount, price, metered).map(Some)
    }

    fn send(
        &self,
        entry: Entry,
        mount: &Mount,
        price: Price,
        metered: bool,
    ) -> Result<Exchange, Refusal> {
        let Border { network, door, .. } = self.border;
        if self.net.is_effect()
            && network.monitor.read(|state| state.unknown_effects().len()) >= MAX_UNKNOWN
        {
            return Err(self.refuse(entry, Reason::Unsettled));
        }
        let credential = match network.credentials.of(mount, &entry.actor) {
            Ok(credential) => credential,
            Err(name) => return Err(self.refuse(entry, Reason::NoSecret(name))),
        };
        let options = &mount.options;
        let route = Route { credential, metered, ..route(mount, mount.site().as_ref()) };
        let began = door.send(entry, price).map_err(|stop| refusals::of_stop(stop, &self.net))?;
        let exchange =
            Exchange::new(self.border, began, self.net.clone(), Arc::new(route), options.keep);
        if let Some(head) = self.head.as_ref().filter(|_| options.keep) {
            let mut kept = Body::new(Some(&network.store));
            kept.add(head)
                .and_then(|()| kept.finish())
                .map_err(|_| Reason::Unrecorded.refusal(&self.net))?;
        }
        Ok(exchange)
    }

    /// Whether a header holds the placeholder of this mount's secret.
    fn carries_secret_of(&self, mount: &Mount) -> bool {
        let Some(name) = &mount.options.secret else { return false };
        let placeholder = placeholder(self.border.door.actor(), name);
        let holds = |value: &[u8]| memchr::memmem::find(value, placeholder.as_bytes()).is_some();
        let decoded =
            |value: &[u8]| BASE64_STANDARD.decode(value.rsplit(|byte| *byte == b' ').next()?).ok();
        self.request.headers().any(|(name, value)| {
            holds(value)
                || (name == "authorization" && decoded(value).is_some_and(|basic| holds(&basic)))
        })
    }

    fn refuse(&self, entry: Entry, reason: Reason) -> Refusal {
        self.border.door.refuse(entry, &reason);
        reason.refusal(&self.net)
    }
}
