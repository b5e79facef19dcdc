//! The life of a lab, and the faults that can be dealt to it.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, panic, thread};

use crate::api::Connection;
use crate::host::Output;

/// The name of the registry that [`Lab::start_registry`] starts. It resolves only in the lab.
pub const REGISTRY: &str = "registry.lab.invalid";

/// What a lab is made of.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many nodes run. With none there is only the control plane, which is much cheaper.
    pub nodes: u8,
    /// Whether nodes run kube-proxy, without which Pods cannot reach the API's cluster address.
    pub kube_proxy: bool,
    /// kube-proxy's `--proxy-mode`.
    pub proxy_mode: &'static str,
    /// The version of Kubernetes, one of those in `tests/lab/tools.sh`.
    pub kubernetes: &'static str,
    /// Whether the API server's certificate is its own authority.
    pub self_signed: bool,
    /// How many nodes are to run the control plane; see [`crate::control_plane`]. With none it is on `cp`.
    pub stacked: u8,
    /// Tells this lab from another one that the same program has up.
    pub suffix: &'static str,
}

impl Options {
    /// A lab of this many nodes, with kube-proxy.
    pub fn nodes(nodes: u8) -> Self {
        Self {
            nodes,
            kube_proxy: true,
            proxy_mode: "nftables",
            kubernetes: "1.34",
            self_signed: false,
            stacked: 0,
            suffix: "",
        }
    }

    /// The script's `LAB_` variables, in the order of a lab's `settings` file.
    fn settings(&self) -> [(&'static str, String); 6] {
        [
            ("NODES", self.nodes.to_string()),
            ("PROXY", u8::from(self.kube_proxy).to_string()),
            ("PROXY_MODE", self.proxy_mode.to_owned()),
            ("KUBERNETES", self.kubernetes.to_owned()),
            ("SELF_SIGNED", u8::from(self.self_signed).to_string()),
            ("STACKED", self.stacked.to_string()),
        ]
    }
}

/// A running cluster with the hosts `cp`, `n1`.., `router`, `client`, `far` and `switch`.
///
/// It is named by `LAB`, or else after the program. It goes when this value is dropped or the
/// program ends, however that happens. With `LAB_KEEP=1` it stays, and the next run reuses it.
pub struct Lab {
    pub(crate) name: String,
    pub(crate) connection: OnceLock<Connection>,
    pub(crate) options: Options,
    holder: Option<Child>,
}

impl Lab {
    /// Starts a lab and waits until its nodes are ready.
    pub fn start(options: Options) -> Self {
        let name = env::var("LAB").unwrap_or_else(|_| program_name()) + options.suffix;
        let mut lab = Self { name, connection: OnceLock::new(), options, holder: None };
        // A benchmark or a campaign drops nothing when it fails.
        if cfg!(panic = "abort") {
            let (folder, report) = (lab.folder(), panic::take_hook());
            panic::set_hook(Box::new(move |cause| {
                report(cause);
                print_logs(&folder);
            }));
        }
        if !env::var("LAB_KEEP").is_ok_and(|keep| keep == "1") {
            lab.hold();
        } else if lab.is_up() {
            lab.heal();
        } else {
            lab.script(&["up"]);
        }
        lab
    }

    fn hold(&mut self) {
        // In a session of its own, the holder outlives a Ctrl-C and cleans up.
        let mut command = self.with_settings(Command::new("setsid"));
        command.arg(script_path()).arg("hold").stdin(Stdio::piped()).stdout(Stdio::piped());
        let holder = self.holder.insert(command.spawn().expect("start the lab script"));
        let mut lines =
            BufReader::new(holder.stdout.take().expect("piped")).lines().map_while(Result::ok);
        assert!(lines.any(|line| line == "ready"), "the lab did not start; its message is above");
    }

    fn is_up(&self) -> bool {
        let wanted = self.options.settings().map(|(name, value)| format!("{name}={value}"));
        self.folder().join("ready").exists()
            && self.namespace_path("cp").exists()
            && fs::read_to_string(self.folder().join("settings"))
                .is_ok_and(|settings| settings.split_whitespace().eq(&wanted))
    }

    fn with_settings(&self, mut command: Command) -> Command {
        let settings = self.options.settings().map(|(name, value)| (format!("LAB_{name}"), value));
        command.env("LAB", &self.name).envs(settings);
        command
    }

    /// `tests/lab/lab`, set to this lab.
    pub fn script_command(&self) -> Command {
        self.with_settings(Command::new(script_path()))
    }

    /// Runs `tests/lab/lab` and returns what it printed.
    #[track_caller]
    pub fn script(&self, arguments: &[&str]) -> String {
        Output::of(self.script_command().args(arguments), "").unwrap()
    }

    /// Fetches optional programs, such as `bird` or `helm`, and puts them on the hosts' `PATH`.
    #[track_caller]
    pub fn need(&self, programs: &[&str]) {
        need(programs);
    }

    /// Where fetched programs are.
    pub fn tools(&self) -> PathBuf {
        tools()
    }

    /// A folder that every host sees and that goes with the lab.
    pub fn folder(&self) -> PathBuf {
        home().join("labs").join(&self.name)
    }

    /// Writes a file in [`Self::folder`] and returns its path.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.folder().join(name);
        fs::write(&path, content).expect("write in the lab's folder");
        path.display().to_string()
    }

    /// The cluster admin's kubeconfig, which works on the lab's hosts only.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    pub(crate) fn namespace_path(&self, host: &str) -> PathBuf {
        format!("/run/netns/{}.{host}", self.name).into()
    }

    /// `n1`, `n2` and so on.
    pub fn nodes(&self) -> Vec<String> {
        (1..=self.options.nodes).map(|number| format!("n{number}")).collect()
    }

    /// Every host on the LAN, with the number that ends its addresses.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = (String, u8)> {
        fs::read_dir(self.folder().join("hosts")).expect("list the hosts").flatten().filter_map(
            |entry| {
                let number = fs::read_to_string(entry.path()).ok()?.trim().parse().ok()?;
                Some((entry.file_name().into_string().ok()?, number))
            },
        )
    }

    pub(crate) fn number(&self, host: &str) -> u8 {
        self.hosts()
            .find(|(name, _)| name == host)
            .unwrap_or_else(|| panic!("{host} is not on the LAN"))
            .1
    }

    /// A host's IPv4 address on the LAN.
    pub fn ipv4(&self, host: &str) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, self.number(host))
    }

    /// A host's IPv6 address on the LAN.
    pub fn ipv6(&self, host: &str) -> Ipv6Addr {
        format!("2001:db8::{}", self.number(host)).parse().expect("an address")
    }

    /// Adds a host to the LAN, with `eth0` at 198.18.0.`number` and 2001:db8::`number`.
    pub fn plug(&self, host: &str, number: u8) {
        self.script(&["plug", host, &number.to_string()]);
    }

    /// Cuts a host off at the switch; it keeps its carrier.
    pub fn unplug(&self, host: &str) {
        Output::of(self.command("switch", "ip").args(["link", "set", host, "nomaster"]), "")
            .unwrap();
    }

    /// Undoes [`Self::unplug`].
    pub fn replug(&self, host: &str) {
        self.script(&["replug", host]);
    }

    /// Kills all processes of a node, or the `apiserver`, or `frr`. A node's kernel still answers.
    pub fn stop(&self, name: &str) {
        self.script(&["stop", name]);
    }

    /// Starts a stopped node as after a reboot, or the `apiserver`.
    pub fn start_again(&self, name: &str) {
        self.script(&["start", name]);
    }

    /// Replugs every host, unblocks the registry, and starts what [`Self::stop`] stopped but `frr`.
    pub fn heal(&self) {
        self.script(&["heal"]);
    }

    /// Takes a snapshot of etcd.
    pub fn save_etcd(&self) {
        self.script(&["save-etcd"]);
    }

    /// Goes back to the snapshot and its revision. Only the control plane restarts.
    pub fn restore_etcd(&self) {
        self.script(&["restore-etcd"]);
    }

    /// Starts the image registry [`REGISTRY`], which every node can pull from. Its port 5001 has
    /// images of its own, and wants the login `lab:open-sesame`.
    pub fn start_registry(&self) {
        self.script(&["registry"]);
    }

    /// Makes a node's pulls fail with "no route to host", until [`Self::heal`].
    pub fn block_registry(&self, node: &str) {
        self.script(&["block-registry", node]);
    }

    /// A command on `client` that has the admin's `KUBECONFIG` and can push to [`REGISTRY`].
    pub fn workstation(&self, program: &str) -> Command {
        let mut command = self.script_command();
        command.args(["workstation", "client", program]);
        command
    }

    /// Starts FRR on the router afresh, with this configuration or else `tests/lab/frr.conf`.
    pub fn start_frr(&self, configuration: Option<&str>) {
        match configuration {
            Some(text) => self.script(&["router", &self.write("router.conf", text)]),
            None => self.script(&["router"]),
        };
    }

    /// Runs one FRR command.
    pub fn vtysh(&self, command: &str) -> anyhow::Result<String> {
        Output::of(self.script_command().args(["vtysh", "-c", command]), "").result()
    }

    /// Prints the end of the log of every container.
    pub fn print_logs(&self) {
        print_logs(&self.folder());
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() && self.folder().exists() {
            self.print_logs();
        }
        if let Some(holder) = &mut self.holder {
            // This closes the holder's input first, which tells it to clean up.
            holder.wait().ok();
        }
    }
}

fn print_logs(folder: &Path) {
    let script = r#"tail --verbose --lines 40 "$0"/n*/log/pods/*/*/*.log | cut -c -400"#;
    eprintln!("{}", Output::of(Command::new("sh").args(["-c", script]).arg(folder), "").stdout);
}

/// Fetches programs, such as `helm`, with no lab, and returns the folder that they are in.
#[track_caller]
pub fn need(programs: &[&str]) -> PathBuf {
    Output::of(Command::new(script_path()).arg("need").args(programs), "").unwrap();
    tools()
}

fn tools() -> PathBuf {
    home().join("tools/bin")
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a parent folder")
}

fn script_path() -> PathBuf {
    repository().join("tests/lab/lab")
}

fn home() -> PathBuf {
    env::var_os("LAB_HOME").unwrap_or("/var/cache/lodestone-lab".into()).into()
}

/// The running program's name, without the hash that Cargo gives a test.
fn program_name() -> String {
    let path = env::current_exe().expect("this program's path");
    let file = path.file_name().expect("a file").to_string_lossy().replace('_', "-");
    match file.rsplit_once('-') {
        Some((name, hash)) if hash.len() == 16 => name.to_owned(),
        _ => file,
    }
}
