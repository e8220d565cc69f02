#!/bin/sh
# Starts $CHROMIUM without the address bar's popups, which cost each new window half a second of CPU.
# Chromium reads only its last --disable-features, so they are added to Playwright's list.
for word; do
    shift
    case $word in --disable-features=*) word=$word,WebUIOmniboxPopup,WebUIOmniboxAimPopup ;; esac
    set -- "$@" "$word"
done
exec "$CHROMIUM" "$@"
