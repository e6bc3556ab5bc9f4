//! A meter's side: checks the service's limits, sends readings, and fetches its own bills.

use std::sync::Arc;

use cloister_client::{Error, Profile, Session};
use cloister_meter_enclave::{
    Metering,
    limits::MAX_BATCH,
    protocol::{Bill, DlmsOptions, Outcome, Reading, Reply, Request},
    rates::Tariff,
};
use cloister_runtime::{Service, Settings};

use crate::privacy::{are_below_defaults, check_limits};

/// A meter's attested connection. A reading that has an [`Outcome`] is durable.
#[derive(Clone, Debug)]
pub struct Meter {
    session: Session<Metering>,
}

impl Meter {
    /// Connects, unless the service's limits are weaker than those that the profile accepts, or it
    /// is not simulated and the profile pins no service key.
    pub async fn connect(profile: &Profile) -> Result<Self, Error> {
        Self::connect_demanding(profile, &Settings::default()).await
    }

    /// Like [`connect`](Self::connect), but the service must also meet `demands`, which are settings
    /// such as `epsilon=0.5`.
    ///
    /// The supplier may have written the profile. So this warns of any limit that is below its
    /// default, unless `demands` allows that.
    pub async fn connect_demanding(profile: &Profile, demands: &Settings) -> Result<Self, Error> {
        let description = profile.description();
        let system = description.system(Metering::SYSTEM)?;
        let mut floors = vec![system.accepts.clone()];
        floors.extend(
            (!demands.is_empty()).then(|| system.accepts.iter().chain(demands.iter()).collect()),
        );
        // The settings can change, so they are checked at each connection.
        let floors = Arc::new(floors);
        let floor = move |settings: &Settings| {
            let checked =
                floors.iter().try_for_each(|accepts| check_limits(settings, accepts).map(drop));
            checked.map_err(|weaker| weaker.to_string())
        };
        // If the service cannot be asked, the settings that are known decide.
        let known = || {
            floor(&profile.configuration(Metering::SYSTEM)?.settings)
                .map_err(|reason| Error::WeakSettings { system: Metering::SYSTEM.into(), reason })
        };
        // Without a pin, two services could each total this meter's readings.
        if system.service_key.is_none() && !description.simulated {
            return known().and(Err(Error::Unpinned { system: Metering::SYSTEM.into() }));
        }
        let session =
            match Session::open(&profile.clone().with_floor(Metering::SYSTEM, floor.clone())).await
            {
                Ok(session) => session,
                Err(error) => return known().and(Err(error)),
            };
        if are_below_defaults(&profile.configuration(Metering::SYSTEM)?.settings, demands) {
            // A gateway or a replay connects many meters with the same settings.
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "the profile accepts privacy limits that are weaker than the defaults: see [systems.meter.settings] in it"
                )
            });
        }
        Ok(Self { session })
    }

    /// Sends readings, in any order, and says what came of each.
    pub async fn send(&self, readings: &[Reading]) -> Result<Vec<Outcome>, Error> {
        let mut outcomes = Vec::with_capacity(readings.len());
        for batch in readings.chunks(MAX_BATCH) {
            outcomes.extend(self.call(Request::Readings(batch.into())).await?);
        }
        Ok(outcomes)
    }

    /// Passes on DLMS data-notifications: one bare, or any number in HDLC frames or TCP wrappers.
    /// Says what came of each.
    pub async fn push(&self, message: &[u8], options: &DlmsOptions) -> Result<Vec<Outcome>, Error> {
        self.call(Request::Push { message: message.to_vec().into(), options: options.clone() })
            .await
    }

    /// Fetches the supplier's DLMS get-requests, and gives the enclave the get-response that `device`
    /// has for each. For totals, call it at a slot's edge.
    pub async fn answer<E: From<Error>>(
        &self,
        options: &DlmsOptions,
        mut device: impl AsyncFnMut(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<Outcome, E> {
        let Reply::GetRequests { edition, requests } =
            self.session.call(&Request::GetRequests).await?
        else {
            return Err(Error::Protocol.into());
        };
        let mut messages = Vec::new();
        for request in requests {
            messages.push(device(&request).await?.into());
        }
        let answers = Request::GetResponses { edition, messages, options: options.clone() };
        Ok(self.call(answers).await?.pop().ok_or(Error::Protocol)?)
    }

    /// All the prices that the supplier has set.
    pub async fn tariff(&self) -> Result<Tariff, Error> {
        let (mut runs, mut from) = (Vec::new(), 0);
        loop {
            let Reply::Prices { tariff, next } =
                self.session.call(&Request::Prices { from }).await?
            else {
                return Err(Error::Protocol);
            };
            runs.extend(tariff.runs);
            match next {
                Some(next) => from = next,
                None => return Ok(Tariff { runs, ..tariff }),
            }
        }
    }

    /// This meter's closed bills, from the oldest. The service gives no running total.
    pub async fn bills(&self) -> Result<Vec<Bill>, Error> {
        match self.session.call(&Request::OwnBills).await? {
            Reply::Bills { bills, .. } => Ok(bills),
            _ => Err(Error::Protocol),
        }
    }

    async fn call(&self, request: Request) -> Result<Vec<Outcome>, Error> {
        match self.session.call(&request).await? {
            Reply::Outcomes(outcomes) => Ok(outcomes),
            _ => Err(Error::Protocol),
        }
    }
}
