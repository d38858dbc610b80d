//! Runs Traefik while an Ingress or a Gateway is localkube's to serve, and gives those Ingresses their address.

mod gateways;
mod ingresses;
pub mod ports;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use gateways::Gateways;
use ingresses::{CLASSES, INGRESSES, Ingress, IngressClass, Selection};
use kube::Client;

use super::events::{Warning, Warnings};
use super::mirror::Mirror;
use super::objects::{self, IfImmutable};
use super::{Api, ApiError, ControllerError};
use crate::base::component::Component;
use crate::base::task::{Report, Reporter, TaskResult};
use crate::plan::ingress::{self, CLASS, CLASS_FLAG, Settings};

const BLOCKED_INTERVAL: Duration = Duration::from_secs(3);
const STARTING_INTERVAL: Duration = Duration::from_millis(50);
/// Notices a pod that has taken a port, and a Traefik that keeps crashing.
const SERVING_INTERVAL: Duration = Duration::from_secs(30);
/// An earlier controller leaves its address behind once. One that still runs writes it again.
const MAX_OVERWRITES: u32 = 3;
const START_TIMEOUT: Duration = Duration::from_secs(20);
const CONFIG_FILES: [&str; 3] =
    ["/etc/traefik/traefik.toml", "/etc/traefik/traefik.yaml", "/etc/traefik/traefik.yml"];

#[derive(Clone)]
pub struct Controller {
    pub api: Api,
    pub node: String,
    pub settings: Settings,
}

impl Controller {
    pub async fn run(self, reporter: Reporter) -> TaskResult<ControllerError> {
        let (client, is_enabled) = (self.api.client()?, self.settings.is_enabled);
        ingresses::set_class(&client, is_enabled).await?;
        let (mut classes, mut all, mut gateways) = tokio::try_join!(
            Mirror::<IngressClass>::new(&client, CLASSES),
            Mirror::<Ingress>::new(&client, INGRESSES),
            Gateways::new(&client, is_enabled),
        )?;
        let (mut events, mut overwrites, mut last_taken) =
            (Warnings::default(), HashMap::<String, u32>::new(), None);
        loop {
            tokio::try_join!(classes.catch_up(), all.catch_up())?;
            let mut selection =
                if is_enabled { Selection::of(classes.iter(), all.iter()) } else { Selection::default() };
            let (mut objects, mut problems) = gateways.select().await?;
            let mut flags =
                Vec::from_iter((!selection.takes_classless).then(|| format!("--{CLASS_FLAG}={CLASS}")));
            flags.extend(
                (!objects.is_empty())
                    .then(|| gateways::flags(&self.settings.addresses))
                    .into_iter()
                    .flatten(),
            );
            objects.extend(selection.served.iter().map(|each| INGRESSES.reference(&each.metadata.meta)));

            let failure = self
                .set_traefik(&client, (!objects.is_empty()).then_some(flags), &mut last_taken, &reporter)
                .await?
                .err();
            for each in all.iter() {
                if failure.is_some() && selection.serves(each) && self.settings.is_one_of_several {
                    continue;
                }
                let is_served = failure.is_none() && selection.serves(each);
                if is_served && each.has_foreign_address() {
                    let count = overwrites.entry(each.metadata.meta.uid.clone()).or_default();
                    *count = count.saturating_add(1);
                    if *count > MAX_OVERWRITES {
                        let message = "another controller also serves this Ingress, and keeps writing its address; set `ingress.enabled = false` to use that one alone".to_owned();
                        selection.warnings.push(Warning {
                            object: INGRESSES.reference(&each.metadata.meta),
                            reason: "ManagedElsewhere",
                            message,
                        });
                        continue;
                    }
                }
                match each
                    .set_addresses(&client, if is_served { &self.settings.addresses } else { &[] })
                    .await
                {
                    // Such as a webhook's refusal, which must not keep the other Ingresses from their addresses.
                    Err(ApiError::Status(status)) if [400, 403, 422, 500].contains(&status.code) => problems
                        .push(Warning {
                            object: INGRESSES.reference(&each.metadata.meta),
                            reason: "StatusRejected",
                            message: format!("cannot write the address to the status: {}", status.message),
                        }),
                    written => written?,
                }
            }
            let interval = match (&failure, problems.is_empty()) {
                (None, true) => (!objects.is_empty()).then_some(SERVING_INTERVAL),
                _ => Some(BLOCKED_INTERVAL),
            };
            if let Some((reason, message)) = failure {
                problems.extend(objects.into_iter().map(|object| Warning {
                    object,
                    reason,
                    message: message.clone(),
                }));
            }
            reporter.set(problems.iter().map(Warning::line).collect());
            reporter.warn(selection.warnings.iter().map(Warning::line));
            events.publish(&client, Vec::from_iter(problems.iter().chain(&selection.warnings))).await;
            tokio::select! {
                change = classes.changed() => change?,
                change = all.changed() => change?,
                change = gateways.changed() => change?,
                () = tokio::time::sleep(interval.unwrap_or_default()), if interval.is_some() => {}
            }
        }
    }

    /// Returns once Traefik answers, or else an Event's reason and message. `None` stops Traefik.
    async fn set_traefik(
        &self,
        client: &Client,
        flags: Option<Vec<String>>,
        last_taken: &mut Option<Instant>,
        reporter: &Reporter,
    ) -> Result<Result<(), (&'static str, String)>, ControllerError> {
        let demand = |flags: Option<Vec<String>>| {
            ports::set_held(flags.is_some());
            reporter.send(Report::Demand(Component::Ingress, flags));
        };
        // Traefik reads it only when it starts.
        let file = CONFIG_FILES.into_iter().find(|file| !ports::is_held() && Path::new(file).exists());
        let obstacle = match flags {
            None => None,
            Some(_) if !self.settings.is_installed => {
                let message = "Traefik is not installed on the server, or does not run; run `localkube fetch`, then `systemctl reload localkube`";
                Some(("NotInstalled", message.to_owned()))
            }
            Some(_) if file.is_some() => file.map(|file| {
                (
                    "ConfigFile",
                    format!("Traefik would read {file} instead of localkube's flags; move that file"),
                )
            }),
            Some(_) => ports::conflict(client, &self.node, &self.settings, last_taken)
                .await?
                .map(|message| ("PortTaken", message)),
        };
        if flags.is_none() || obstacle.is_some() {
            demand(None);
            return Ok(obstacle.map_or(Ok(()), Err));
        }
        if !ports::is_held() || !ports::answers(&self.settings).await {
            for object in ingress::rbac_objects() {
                objects::apply(client, &object, IfImmutable::Replace).await?;
            }
        }
        demand(flags);
        let started = async {
            while !ports::answers(&self.settings).await {
                tokio::time::sleep(STARTING_INTERVAL).await;
            }
        };
        let started = tokio::time::timeout(START_TIMEOUT, started).await;
        Ok(started
            .map_err(|_| ("NotReady", "Traefik does not start; see `journalctl -t traefik`".to_owned())))
    }
}
