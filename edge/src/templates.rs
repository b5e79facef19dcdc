//! Turns a snapshot into the programs' files.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use lodestone_crds::Family;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};
use serde::Serialize;

use crate::nodes::Backend;
use crate::programs::{Failure, Program};
use crate::service::Service;
use crate::settings::{Settings, Vrrp};
use crate::snapshot::Snapshot;

/// The text of each program's file, in the order of a reload.
pub(crate) type Files = Vec<(Program, String)>;

/// The templates of one mode. A built-in one has its program's name, so that a user's can extend it.
pub(crate) struct Templates<'a> {
    settings: &'a Settings,
    environment: Environment<'static>,
}

impl<'a> Templates<'a> {
    /// Reads the user's templates as they are now.
    pub(crate) fn load(settings: &'a Settings) -> Result<Self, Failure> {
        let mut environment = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true);
        environment.set_syntax(syntax.build().map_err(failure)?);
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        for program in settings.mode.programs() {
            environment.add_template(program.name(), built_in(program)).map_err(failure)?;
            if let Some(path) = &settings.overrides(program).template {
                let text = fs::read_to_string(path).map_err(Failure::file(path))?;
                let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
                environment.add_template_owned(name(settings, program), text).map_err(failure)?;
            }
        }
        Ok(Self { settings, environment })
    }

    pub(crate) fn render(&self, snapshot: &Snapshot) -> Result<Files, Failure> {
        let settings = self.settings;
        let context = Value::from(Serde(Context {
            mode: settings.mode.name(),
            interface: &settings.interface,
            directory: settings.directory(),
            vrrp: &settings.vrrp,
            addresses: snapshot.addresses(),
            services: snapshot.services.values().collect(),
            nodes: &snapshot.nodes,
        }));
        let render = |program| {
            let template = self.environment.get_template(&name(settings, program))?;
            // HAProxy refuses a file whose last line has no end.
            Ok((program, format!("{}\n", template.render(context.clone())?.trim_end())))
        };
        settings.mode.programs().into_iter().map(render).collect::<Result<_, _>>().map_err(failure)
    }
}

/// What a template sees. It is documented in docs/edge.md.
#[derive(Serialize)]
struct Context<'a> {
    mode: &'a str,
    interface: &'a str,
    directory: PathBuf,
    vrrp: &'a Vrrp,
    addresses: BTreeSet<IpAddr>,
    services: Vec<&'a Service>,
    nodes: &'a BTreeMap<Family, Vec<Backend>>,
}

fn name(settings: &Settings, program: Program) -> String {
    match &settings.overrides(program).template {
        // The dot keeps a user's file that is called `haproxy` apart from the built-in template.
        Some(path) => Path::new(".").join(path).display().to_string(),
        None => program.name().to_owned(),
    }
}

fn built_in(program: Program) -> &'static str {
    match program {
        Program::Haproxy => include_str!("../templates/haproxy.cfg.j2"),
        Program::Envoy => include_str!("../templates/envoy.yaml.j2"),
        Program::Keepalived => include_str!("../templates/keepalived.conf.j2"),
        Program::Nftables => include_str!("../templates/nftables.conf.j2"),
    }
}

/// An error inside a block hides its cause and its line in the source chain.
fn failure(error: minijinja::Error) -> Failure {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Failure::Template(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{plan, service, settings};

    fn render_with(template: &str) -> Result<String, Failure> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, template).unwrap();
        let extra = format!("haproxy: {{template: {}}}", file.path().display());
        let settings = settings("haproxy", &extra);
        let mut web = service("web", "192.0.2.1", 443);
        web["metadata"]["annotations"] = json!({"edge.lodestone.io/tls": "shop"});
        let plan = plan(&settings, &[web]);
        Ok(Templates::load(&settings)?.render(&plan.wanted)?.remove(0).1)
    }

    #[test]
    fn a_template_can_replace_one_block_however_it_is_saved() {
        let text = render_with(
            "\u{feff}{% extends \"haproxy\" %}\r\n{% block bind %}\r\n    \
             bind :{{ listener.port }} crt {{ service.options.tls }}\r\n{% endblock %}\r\n",
        );
        let expected = "\nlisten shop_web_ipv4_tcp_443\n    bind :443 crt shop\n    balance";
        assert!(text.as_ref().unwrap().contains(expected), "{text:?}");
    }

    #[test]
    fn a_misspelt_variable_is_an_error_with_its_line() {
        let template =
            "{% extends \"haproxy\" %}\n{% block bind %}\n{{ listener.prot }}{% endblock %}";
        let message = render_with(template).unwrap_err().to_string();
        assert!(message.contains("undefined") && message.contains(":3)"), "{message}");
    }
}
