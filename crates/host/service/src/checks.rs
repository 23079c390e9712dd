//! Checking what a client asks of a sandbox against the server's limits and its policy.

use cofferdam_policy::ClientRuleError;
use cofferdam_policy::units::show_size;
use cofferdam_protocol::service::{Egress, Fault, OnTimeout, ServiceError, Settings, Size};

use crate::Server;
use crate::base::Base;
use crate::keys::Key;
use crate::pausing::check_retention;
use crate::sandbox::{processors, rules_of};

const USUAL_TIMEOUT_SECONDS: u64 = 300;
const MIN_MEMORY: u64 = 32 << 20;
/// For a sandbox's metadata, variables and rules together.
const MAX_SETTINGS_BYTES: usize = 256 << 10;
const MAX_HEADER_BYTES: usize = 8 << 10;

impl Server {
    pub fn checked_timeout(&self, base: &Base, seconds: Option<u64>) -> Result<u64, ServiceError> {
        let most = self
            .limits_of(base)
            .time
            .map_or(u32::MAX.into(), |time| time.as_secs());
        match seconds {
            Some(seconds) if seconds > most => Err(Fault::Invalid.because(format!(
                "the timeout is longer than the limit of {most} seconds"
            ))),
            seconds => Ok(seconds.unwrap_or(USUAL_TIMEOUT_SECONDS.min(most))),
        }
    }

    pub fn check_size(&self, base: &Base, size: Size) -> Result<(), ServiceError> {
        let most = self.limits_of(base).memory.unwrap_or(u64::MAX);
        if size
            .memory
            .is_some_and(|memory| !(MIN_MEMORY..=most).contains(&memory))
        {
            let (least, most) = (show_size(MIN_MEMORY), show_size(most));
            return Err(Fault::Invalid.because(format!(
                "memory must be from {least} to the template's limit of {most}"
            )));
        } else if size
            .processors
            .is_some_and(|count| !(1..=processors().max(2)).contains(&count))
        {
            return Err(Fault::Invalid.because(format!(
                "the CPU count must be from 1 to the server's {}",
                processors()
            )));
        }
        Ok(())
    }

    pub fn check_settings(
        &self,
        key: &Key,
        base: &Base,
        settings: &Settings,
    ) -> Result<(), ServiceError> {
        let is_variable = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        let is_host = |mask: &String| {
            !mask.is_empty() && mask.len() < 256 && mask.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if serde_json::to_vec(settings).is_ok_and(|json| json.len() > MAX_SETTINGS_BYTES) {
            return Err(Fault::TooLarge.because(format!(
                "the metadata, variables and rules are over the limit of {} KiB",
                MAX_SETTINGS_BYTES >> 10
            )));
        } else if !settings.environment.iter().all(is_variable) {
            return Err(Fault::Invalid.because("a variable has no name, a NUL, or `=` in its name"));
        } else if !settings.host_mask.iter().all(is_host) {
            return Err(Fault::Invalid.because("maskRequestHost is not a host"));
        } else if settings.is_public == Some(true) && !self.has_public_ports {
            return Err(Fault::Forbidden
                .because("the operator's policy keeps every sandbox's ports private"));
        } else if settings.on_timeout != OnTimeout::Kill {
            self.require_storage(key)?;
        }
        settings
            .retention
            .into_iter()
            .try_for_each(check_retention)?;
        self.check_egress(base, &settings.egress)
    }

    pub fn check_egress(&self, base: &Base, egress: &Egress) -> Result<(), ServiceError> {
        let is_value = |value: &str| {
            value.len() <= MAX_HEADER_BYTES
                && !value.is_empty()
                && !value.contains(char::is_control)
        };
        if egress.values.len() != egress.rules.headers.len()
            || !egress.values.iter().all(|value| is_value(value.expose()))
        {
            return Err(Fault::Invalid.because(format!(
                "a header's value is one line of up to {} KiB",
                MAX_HEADER_BYTES >> 10
            )));
        }
        match self
            .roles
            .get(&base.record.role)
            .map(|policy| policy.narrowed_by_client(&rules_of(egress)))
        {
            Some(Err(ClientRuleError::Invalid(why))) => Err(Fault::Invalid.because(why)),
            Some(Err(ClientRuleError::BeyondCeiling(why))) => Err(Fault::Forbidden.because(why)),
            // Without its role it cannot start, and that says why.
            Some(Ok(_)) | None => Ok(()),
        }
    }
}
