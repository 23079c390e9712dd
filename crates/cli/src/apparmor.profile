# Ubuntu 24.04 gives user namespaces only to programs whose profile asks for them.
# Keep the executable where only root can replace it, since whatever is at this path gets them.
abi <abi/4.0>,
include <tunables/global>

profile cofferdam "/usr/local/bin/cofferdam" flags=(unconfined) {
  userns,

  include if exists <local/cofferdam>
}
