//! Real engines on Stowage.

pub fn run(_: &xshell::Shell) -> anyhow::Result<()> {
    anyhow::bail!("there is no adaptor yet")
}
