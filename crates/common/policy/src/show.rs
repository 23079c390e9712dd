//! A policy as lines, each with its source, for `cofferdam policy show`.

use std::fmt::Display;

use crate::flow::Declared;
use crate::ssh::Signing;
use crate::units::{show_duration, show_size};
use crate::{
    Injection, KeySource, Policy, Role, Secret, SecretSource, Serve, Source, Sourced, ToolFlow,
    TrustedField,
};

/// A line, and where it came from if that is known.
type Line = (String, Option<Source>);

#[derive(Default)]
struct Lines(Vec<Line>);

impl Lines {
    fn table(&mut self, name: impl Display) {
        // The one before was empty.
        self.0.pop_if(|(text, _)| text.starts_with("\n["));
        self.0.push((format!("\n[{name}]"), None));
    }

    fn each<'a, T: 'a>(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = &'a Sourced<T>>,
        show: impl Fn(&T) -> String,
    ) {
        for each in values {
            let line = (
                format!("{key} = {}", show(&each.value)),
                Some(each.source.clone()),
            );
            // Every preset extends the default.
            if !self
                .0
                .iter()
                .rev()
                .take_while(|(text, _)| !text.starts_with('\n'))
                .any(|had| *had == line)
            {
                self.0.push(line);
            }
        }
    }

    fn plain(&mut self, key: &str, values: impl IntoIterator<Item = impl Display>) {
        self.0.extend(
            values
                .into_iter()
                .map(|value| (format!("{key} = {}", quoted(&value)), None)),
        );
    }

    fn role(
        &mut self,
        name: &str,
        Role {
            grants,
            kind,
            flow,
            limits,
            ..
        }: &Role,
    ) {
        self.table(format_args!("roles.{name}"));
        self.each("read", &grants.read, quoted);
        self.each("write", &grants.write, quoted);
        self.each("borrow", &grants.borrow, quoted);
        self.each("hide", &grants.hide, quoted);
        self.each("repository", &grants.repository, bool::to_string);
        self.each("home", &grants.home, word);
        self.each("dotfiles", &grants.dotfiles, quoted);
        self.each("settings", &grants.settings, |file| quoted(&file.path));
        self.each("tool_settings", &grants.tool_settings, bool::to_string);
        self.each("clipboard", &grants.clipboard, bool::to_string);
        // A value may be one that the user would not want on the screen.
        self.each("env", &grants.env, |variable| {
            quoted(&format!(
                "{}{}",
                variable.name,
                if variable.value.is_some() { "=…" } else { "" }
            ))
        });
        self.each("net", &grants.net, quoted);
        self.each("ask", &grants.ask, quoted);
        self.each("quiet", &grants.quiet, quoted);
        self.each("denial_log", &grants.denial_log, bool::to_string);
        self.each("publish", &grants.publish, quoted);
        self.each("registries", &grants.registries, bool::to_string);
        self.each("push", &grants.push, quoted);
        self.each(
            "sign",
            grants.sign.iter().filter(|sign| sign.value == Signing::Off),
            |_| "false".into(),
        );
        self.each("sign", &grants.ssh_access.signing_key, |key| {
            quoted(&key.fingerprint)
        });
        self.0.extend(grants.ssh_access.logins.iter().map(|login| {
            (
                format!("ssh = {}", quoted(login)),
                Some(login.source.clone()),
            )
        }));
        self.each("secrets", &grants.secrets, quoted);
        self.each("tools", grants.tools.iter().flatten(), quoted);
        self.each("may_ask.read", &grants.may_ask.read, quoted);
        self.each("may_ask.write", &grants.may_ask.write, quoted);
        self.each("may_ask.net", &grants.may_ask.net, quoted);

        self.each("command", &kind.command, |words| format!("{words:?}"));
        self.each("args", kind.args.iter().flatten(), quoted);
        self.each("fallback", &kind.fallback, bool::to_string);
        self.each("server", &kind.server, |words| format!("{words:?}"));
        self.each("server", &kind.remote, quoted);
        self.each("function", &kind.script, ToString::to_string);
        self.plain("offers", kind.offers.keys());
        self.each("lifetime", &kind.lasts, |lasts| {
            quoted(&if *lasts { "run" } else { "call" })
        });
        self.each("image", &kind.image, quoted);
        self.each("nested", &kind.nested, bool::to_string);
        self.each("wall", &kind.vm, |vm| {
            quoted(&if *vm { "vm" } else { "process" })
        });
        self.tool_flow("", flow);
        kind.offers
            .iter()
            .for_each(|(offer, flow)| self.tool_flow(&format!("offers.{offer}."), flow));

        self.plain("limits.memory", limits.memory.map(show_size));
        self.plain("limits.processes", limits.processes);
        self.plain("limits.time", limits.time.map(show_duration));
        self.plain("limits.output", limits.output.map(show_size));
        self.plain("limits.scratch", limits.scratch.map(show_size));
    }

    fn tool_flow(&mut self, prefix: &str, flow: &ToolFlow) {
        self.plain(&format!("{prefix}returns"), label(flow.returns));
        self.each(&format!("{prefix}effect"), &flow.effect, |effect| {
            word(effect)
        });
        for argument in &flow.destinations {
            match flow.kinds.get(argument) {
                Some(kind) => self.plain(
                    &format!("{prefix}destinations.{argument:?}"),
                    [format!("{kind:?}").to_lowercase()],
                ),
                None => self.plain(&format!("{prefix}destinations"), [argument]),
            }
        }
        for TrustedField { path, only_for } in &flow.trusted_fields {
            self.plain(
                &format!("{prefix}trusted_fields"),
                only_for.is_empty().then_some(path),
            );
            self.each(
                &format!("{prefix}trusted_fields.{path:?}"),
                only_for,
                quoted,
            );
        }
        for (argument, most) in &flow.at_most {
            self.each(
                &format!("{prefix}at_most.{argument:?}"),
                [most],
                ToString::to_string,
            );
        }
        self.each(
            &format!("{prefix}private_to"),
            flow.private_to.iter().flatten(),
            quoted,
        );
        self.each(&format!("{prefix}within"), &flow.within, quoted);
        self.each(&format!("{prefix}review"), &flow.review, |always| {
            quoted(&if *always { "always" } else { "flow" })
        });
    }

    fn serve(&mut self, serve: &Serve) {
        self.table("serve");
        self.each("sandboxes", &serve.sandboxes, u32::to_string);
        self.each("disk", &serve.disk, |size| quoted(&show_size(*size)));
        self.each("public_ports", &serve.public_ports, bool::to_string);
        for (name, key) in &serve.keys {
            self.table(format_args!("serve.keys.{name}"));
            self.each("from", [key], |key| match &key.from {
                KeySource::Env(name) => format!("{{ env = {name:?} }}"),
                KeySource::File(path) => format!("{{ file = {} }}", quoted(path)),
            });
            self.plain("sandboxes", key.sandboxes);
            self.plain("stored", key.stored);
            self.plain("rate", key.rate);
            self.plain("metrics", key.metrics.then_some(true));
        }
    }

    fn secret(&mut self, name: &str, secret: &Sourced<Secret>) {
        self.table(format_args!("secrets.{name}"));
        self.each("from", [secret], |secret| match &secret.from {
            SecretSource::Env(name) => format!("{{ env = {name:?} }}"),
            SecretSource::File(path) => format!("{{ file = {} }}", quoted(path)),
            SecretSource::Json(field) => format!(
                "{{ file = {}, json = {:?} }}",
                quoted(&field.file),
                field.pointer
            ),
            SecretSource::Setting { file, key } => {
                format!("{{ file = {}, key = {key:?} }}", quoted(file))
            }
            SecretSource::Client => quoted(&"the client"),
            SecretSource::Command(words) => format!("{{ command = {words:?} }}"),
        });
        self.plain("origin", &secret.origins);
        match &secret.injection {
            Injection::Header { name, template } => {
                self.plain("header", [format!("{name}: {template}")])
            }
            Injection::Basic { user } => self.plain("basic", [user]),
        }
        self.each("net", &secret.net, quoted);
        self.0.extend(secret.renew.iter().map(|renew| {
            (
                format!("renew = {:?}", renew.command),
                Some(secret.source.clone()),
            )
        }));
    }
}

impl Policy {
    /// One line for each value, under the headings of its tables. A secret that no role has is left out.
    pub fn lines(&self) -> Vec<(String, Option<Source>)> {
        let mut lines = Lines::default();
        self.roles
            .iter()
            .for_each(|(name, role)| lines.role(name, role));
        let is_used = |name: &str| {
            self.roles
                .values()
                .flat_map(|role| &role.grants.secrets)
                .any(|used| used.value == name)
        };
        self.secrets
            .iter()
            .filter(|(name, _)| is_used(name))
            .for_each(|(name, secret)| lines.secret(name, secret));

        lines.table("network");
        self.network
            .hosts
            .iter()
            .for_each(|(name, address)| lines.each(&format!("hosts.{name:?}"), [address], quoted));
        lines.each("roots", &self.network.roots, quoted);
        // It may have a password.
        lines.each("proxy", &self.network.proxy, |url| {
            quoted(&url.rsplit('@').next().unwrap_or(url))
        });

        lines.table("flow");
        let flow = &self.flow;
        lines.each("paths", &flow.paths, |(path, declared)| {
            format!("{{ {} = {:?} }}", quoted(path), label(*declared))
        });
        lines.each("origins", &flow.origins, |(rule, declared)| {
            format!("{{ {} = {:?} }}", quoted(rule), label(*declared))
        });
        lines.each("model", &flow.model, quoted);
        lines.each("private_to", flow.private_to.iter().flatten(), quoted);
        lines.each("own_addresses", &flow.own_addresses, quoted);
        lines.each("choices", &flow.choices, usize::to_string);
        lines.each("approved", &flow.approved, quoted);
        lines.plain("review_timeout", flow.review_timeout.map(show_duration));

        lines.table("model");
        lines.plain("name", self.model.iter().map(|model| &model.name));
        lines.plain("base_url", self.model.iter().map(|model| &model.origin));
        lines.table("checkpoint");
        lines.each("enabled", &self.checkpoints.enabled, bool::to_string);
        lines.each("largest_file", &self.checkpoints.largest_file, |size| {
            quoted(&show_size(*size))
        });
        lines.each("store", &self.checkpoints.store, |size| {
            quoted(&show_size(*size))
        });
        lines.table("vm");
        lines.each("kernel", &self.vm.kernel, quoted);
        lines.each("boot_timeout", &self.vm.boot_timeout, |time| {
            quoted(&show_duration(*time))
        });
        lines.serve(&self.serve);
        lines.table("parsers");
        self.parsers
            .iter()
            .for_each(|(format, path)| lines.each(format, [path], quoted));
        lines.0.pop_if(|(text, _)| text.starts_with("\n["));
        lines.0
    }
}

fn quoted(value: &impl Display) -> String {
    format!("{:?}", value.to_string())
}

/// For an enum whose variants are named as the policy's words are.
fn word(value: &impl std::fmt::Debug) -> String {
    quoted(&format!("{value:?}").to_lowercase())
}

fn label(
    Declared {
        untrusted,
        private,
        confidential,
    }: Declared,
) -> Vec<&'static str> {
    let words = [
        untrusted.map(|is| if is { "untrusted" } else { "trusted" }),
        private.map(|is| if is { "private" } else { "public" }),
        confidential.filter(|is| *is).map(|_| "confidential"),
    ];
    words.into_iter().flatten().collect()
}
