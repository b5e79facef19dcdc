//! What one member knows, as it serves it at `/status`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub addresses: Vec<IpAddr>,
    /// The holder's own address.
    pub holder: Option<IpAddr>,
    /// The addresses that the member which tells this has in its kernel.
    pub held_here: Vec<IpAddr>,
    pub members: Vec<Member>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Its host name, once it has been heard.
    pub name: Option<String>,
    pub address: IpAddr,
    pub state: State,
    /// Whether its API server passes its checks. Only a member that is up can say.
    pub healthy: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Up,
    /// It runs, and is not yet in the election: it has just started, or the address is in use.
    Waiting,
    Down,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    /// With the fix.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    NoInterface,
    AddressInUse,
    KeyMismatch,
    MemberDown,
    Unhealthy,
    KernelRefused,
}

impl Reason {
    pub(crate) const ALL: [Self; 6] = [
        Self::NoInterface,
        Self::AddressInUse,
        Self::KeyMismatch,
        Self::MemberDown,
        Self::Unhealthy,
        Self::KernelRefused,
    ];

    pub(crate) fn because(self, message: String) -> Problem {
        Problem { reason: self, message }
    }
}

impl Problem {
    pub(crate) fn no_interface(address: IpAddr) -> Self {
        Reason::NoInterface.because(format!(
            "no interface that is up has an address in the subnet of {address}; bring one up, or \
             choose an --address in the nodes' subnet"
        ))
    }
}
