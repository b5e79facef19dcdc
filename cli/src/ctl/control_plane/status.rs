//! Asking a member what it knows.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use lodestone_control_plane::HTTP_PORT;
use lodestone_control_plane::status::{Member, Status};
use lodestone_process::{Url, get};

use crate::ctl::exit_code;
use crate::ctl::output::{Format, Level, Page, Report, cell};

#[derive(Args)]
pub(crate) struct Options {
    /// The member to ask, by its --http-port
    #[arg(long, value_name = "HOST:PORT", default_value_t = format!("127.0.0.1:{HTTP_PORT}"))]
    member: String,
    /// The output format [default: text]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(super) async fn run(Options { member, output }: Options) -> Result<ExitCode> {
    let url = format!("http://{}/status", member.trim()).parse::<Url>().ok();
    let url = url.context("write --member as HOST:PORT, such as 192.0.2.1:7475")?;
    let page = get(&url, PATIENCE).await.with_context(|| {
        format!(
            "cannot ask {member}; run this on a member, or name one's --http-port with --member"
        )
    })?;
    let status: Status = serde_json::from_slice(&page.body)
        .with_context(|| format!("what answers at {member} is no member"))?;
    status.print(output)?;
    let is_served = holder(&status).is_some_and(|holder| holder.healthy == Some(true));
    Ok(exit_code(is_served && status.problems.is_empty()))
}

fn holder(status: &Status) -> Option<&Member> {
    status.members.iter().find(|member| status.holder == Some(member.address))
}

fn name(member: &Member) -> &str {
    member.name.as_deref().unwrap_or("<unknown>")
}

impl Report for Status {
    fn render(&self, page: &mut Page) {
        page.line(format_args!("Address: {}", cell(&self.addresses)));
        page.line(format_args!("Holder:  {}", holder(self).map_or("<none known>", name)));
        page.table(
            ["MEMBER", "ADDRESS", "STATE", "API SERVER"],
            self.members.iter().map(|member| {
                let health = match member.healthy {
                    Some(true) => "healthy",
                    Some(false) => "unhealthy",
                    None => "unknown",
                };
                let state = format!("{:?}", member.state).to_lowercase();
                [name(member).into(), member.address.to_string(), state, health.into()]
            }),
        );
        if !self.problems.is_empty() {
            page.gap();
        }
        for problem in &self.problems {
            page.marked(Level::Error, Level::Error.word(), &problem.message);
        }
    }
}

const PATIENCE: Duration = Duration::from_secs(5);
