#!/bin/sh
# backup.sh STUDY_FOLDER ARCHIVE
# Archives a study with its store, Prefect database and secrets. Restore with `tar -xzf ARCHIVE -C FOLDER`.
set -eu
folder=${1:?usage: backup.sh STUDY_FOLDER ARCHIVE}
archive=${2:?usage: backup.sh STUDY_FOLDER ARCHIVE}
umask 077

# A database that is copied while it is being written may not open again.
for lock in "$folder"/.fedsurv/services/*/running.lock; do
    if [ -e "$lock" ] && ! flock --nonblock "$lock" true; then
        echo "Stop fedsurv up first; it is running in $folder." >&2
        exit 1
    fi
done

# An earlier archive is replaced only by a complete one.
tar --create --gzip --file="$archive.part" --directory="$folder" \
    --exclude=./.cache --exclude='./.fedsurv/services/*/prefect/ui' .
mv -- "$archive.part" "$archive"
