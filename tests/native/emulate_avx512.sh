#!/usr/bin/env bash
# Runs a shell script on a processor with AVX-512, which qemu cannot emulate: Bochs boots Linux on
# a Tiger Lake. That machine has BusyBox and the given files and folders, under the same paths.
# The script's output and exit status come back.
#
# Usage: emulate_avx512.sh PATH... <SCRIPT, on Debian with these packages:
#   bochs bochs-term bochsbios busybox-static cpio genisoimage isolinux syslinux-common vgabios
# BOCHS_CPU names another of the models in `bochs --help cpu`.
set -euo pipefail
kernel=$(realpath "$(dirname "$0")/../..")/build/vmlinuz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{disc,root} "${kernel%/*}"

cp -RL --parents "$@" "$work/root"
cd "$work"
cp /bin/busybox root
cat >root/script
# The two serial ports after the console's carry the results.
cat >root/init <<'END'
#!/busybox sh
/busybox mkdir -p /bin /proc && /busybox mount -t proc none /proc
/busybox --install -s /bin && mount -t devtmpfs none /dev
sh -e /script >/dev/ttyS1 2>&1
echo $? >/dev/ttyS2
reboot -f
END
chmod +x root/init

if [[ ! -f $kernel ]]; then  # Unpacked and not installed, which would change how this machine boots.
  apt-get download --quiet=2 -o APT::Sandbox::User="$(whoami)" \
    "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2; exit}')"
  dpkg-deb --fsys-tarfile linux-image*.deb | tar -xO --wildcards './boot/vmlinuz*' >vmlinuz
  mv vmlinuz "$kernel"
fi
cp "$kernel" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
(cd root && find . | cpio --create --format=newc --quiet) >disc/initrd
# Linux turns AVX off or hangs if it believes what Bochs 2.7 says of the cleared features.
echo default vmlinuz initrd=initrd console=ttyS0,115200 clearcpuid=xsaves,xsavec,fsrm,pku quiet \
  acpi=off noapic nokaslr mitigations=off cryptomgr.notests panic=-1 reboot=triple >disc/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc

cat >bochsrc <<END
cpu: model=${BOCHS_CPU:-tigerlake}, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=status
display_library: term
sound: driver=dummy
panic: action=fatal
END
# Bochs starts in its debugger, and takes the reboot for a failure.
printf 'continue\nquit\n' | TERM=dumb timeout --foreground --signal=KILL 3600 bochs -f bochsrc &>log || true
[[ -s status ]] || { tail -n 20 log console >&2 && exit 1; }
[[ ! -f output ]] || tr -d '\r' <output
exit "$(tr -d '\r' <status)"
