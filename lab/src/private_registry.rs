//! A real registry that is not Azure's, behind a user name and a password.

use std::net::TcpListener;

use anyhow::Result;
use serde_json::json;
use tokio::process::Child;

use crate::{Command, Lab, Scratch, crane, docker_config, eventually};

pub struct PrivateRegistry {
    /// The node's address, with a port.
    pub host: String,
    /// The full reference of its one image.
    pub image: String,
    files: Scratch,
    _process: Child,
}

impl Lab {
    pub async fn private_registry(&self, password: &str) -> Result<PrivateRegistry> {
        let host = TcpListener::bind((self.ip, 0))?.local_addr()?.to_string();
        let (files, pki) = (Scratch::new()?, self.directory.join("pki"));
        let settings = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": files.path().join("storage")}},
            "http": {"addr": host, "tls": {"certificate": pki.join("lab.crt"), "key": pki.join("lab.key")}},
            "auth": {"htpasswd": {"realm": "lab", "path": save(&files, password)?}},
        });
        let config = files.write("config.yaml", settings.to_string())?;
        let process = Command::new("docker-registry", &["serve", &config])
            .spawn(&files.path().join("log"))?;
        let (image, login) = (
            format!("{host}/vendor/tool:1"),
            docker_config(&host, PrivateRegistry::USER, password),
        );
        let push = || {
            crane(&["push"])
                .arg(self.directory.join("busybox.tar"))
                .arg(&image)
                .docker_config(&login)
                .run()
        };
        eventually("the registry takes an image", push).await?;
        Ok(PrivateRegistry {
            host,
            image,
            files,
            _process: process,
        })
    }
}

impl PrivateRegistry {
    pub const USER: &str = "contoso";

    /// The old one stops working at once.
    pub fn set_password(&self, password: &str) -> Result<()> {
        save(&self.files, password).map(drop)
    }
}

fn save(files: &Scratch, password: &str) -> Result<String> {
    let hash = bcrypt::hash(password, 4)?;
    files.write("htpasswd", format!("{}:{hash}\n", PrivateRegistry::USER))
}
