#!/bin/busybox sh
# The guest's first process. Lines that start with @ are for the host, which judges each step.
# The kernel's command line sets `iommu_on` and `power_policy`.
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
stty -echo

# Through a pipe, since on a terminal lensing would draw its progress.
step() {
    echo "@step $1"
    shift
    { "$@" 2>&1; echo "@status $?"; } | cat
}

mini="lensing segment /scene.png --prompt car --model mini --device card --json"

# Starts mini, and returns once the host has stopped the card's clock in the middle of a replay.
start_replay() {
    $mini &
    echo "@watch"
    read -r _
}

kill_in_replay() {
    start_replay
    kill -9 $!
    wait $!
}

# The shell would have a program in the background ignore SIGINT, so the sender goes there.
interrupt_in_replay() {
    { echo "@watch"; read -r _; killall -INT lensing; usleep 100000; echo "@resume"; } </dev/console &
    $mini
}

# Each read lets some of the card's time pass. If it still has power, its replay ends with nobody listening.
leave_alone() {
    for _ in $(seq 1000); do read -r _ <"/sys/class/tenstorrent/tenstorrent!0/tt_aiclk" || return; done
}

remove_in_replay() {
    start_replay
    echo 1 >"/sys/class/tenstorrent/tenstorrent!0/device/remove"
    wait $!
}

while_held() { "$@"; } 3</dev/tenstorrent/0

# The register that holds the address of the IOMMU's root table.
[ "$iommu_on" = true ] && echo "@root-table $(devmem 0xFED90020 64)"

step no-driver lensing doctor
step load insmod /tenstorrent.ko power_policy="$power_policy"
step conformance env LENSING_DEVICE=card suite --test-threads 1
step held while_held lensing doctor
step mini $mini
step kill kill_in_replay
[ "$power_policy" = 0 ] && step leave-alone leave_alone
step after-kill $mini
step reset lensing reset
step interrupt interrupt_in_replay
step doctor lensing doctor
step remove remove_in_replay
poweroff -f
