//! A project with every kind of file, and work that changes each.

use super::Scene;

/// Every path with its kind and mode, and each file's content or link's target.
pub const LISTING: &str = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -perm -400 | sort | xargs -r -d '\\n' cksum";

pub fn project() -> Scene {
    let scene = Scene::new();
    scene.outside("mkdir -p old/deep moved was-dir remade && for f in keep edit gone run old/deep/a moved/b was-dir/c was-file remade/d remade/e; do echo $f > $f; done; ln -s keep link");
    scene
}

pub const WORK: &str = "echo more >> edit; rm gone; chmod +x run; rm -r old; mv moved there; mv keep kept; ln -sfn kept link
rm -r was-dir; echo x > was-dir; rm was-file; mkdir was-file; echo y > was-file/in
rm -r remade; mkdir remade; echo remade/d > remade/d; mkdir -p new/empty; printf 'a\\0b' > 'new/odd name'; chmod 555 new";
