//! The main job on what the machine's own kernel may lack: IPVS, a VLAN, a bond and a VRF.
//!
//! It starts a control plane and an allocator, and then runs itself again under Debian's kernel in
//! qemu. Emulation is slow, so nothing here says how long anything takes.

#[cfg(target_os = "linux")]
mod guest;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use lodestone_tests::{Install, Lab, Options, Output, binary, repository};

    let lab = Lab::start(Options::nodes(0));
    if std::env::var_os("LAB_OUTSIDE").is_some() {
        guest::run(&lab);
        return std::process::ExitCode::SUCCESS;
    }
    lab.need(&["keepalived", "ipvsadm", "zebra", "bgpd", "bfdd", "vtysh"]);
    lab.install(&Install::default());
    let edge = repository().join("manifests/edge");
    lab.kubectl(&["apply", "--filename", &edge.join("rbac.yaml").to_string_lossy()]);
    lab.write(
        "edge.kubeconfig",
        &Output::of(&mut lab.command("cp", edge.join("kubeconfig")), "").unwrap(),
    );
    lab.kubeconfig_for("speaker");
    // The guest's nodes have no kubelet to report that they are ready.
    lab.stop("controllers");
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("controller"));
    let _allocator = lab.spawn("allocator", "client", &[binary(), "allocator", &kubeconfig]);

    let mut command = lab.script_command();
    command.args(["guest", "env", &format!("LODESTONE_BINARY={}", binary())]);
    let status = command.arg(std::env::current_exe().expect("this program's path")).status();
    u8::from(!status.expect("start the guest").success()).into()
}

#[cfg(not(target_os = "linux"))]
fn main() {}
