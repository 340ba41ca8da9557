#!/bin/sh
# say-words.sh FOLDER: the words of `home`, and some others, in many of espeak-ng's voices.
# A network that has heard recordings alone comes to depend on their few microphones and accents.
set -eu
number=0
say() { # LABEL TEXT
    number=$((number + 1))
    mkdir -p "$folder/$1"
    espeak-ng -v "$accent+$variant" -s $((115 + number * 37 % 85)) -p $((25 + number * 29 % 55)) \
        -w "$folder/$1/$number.wav" "$2"
}
folder=$1
set -- hello commuter harvest yellow nose cup town lift river water office shop goat garage table music seven
for accent in en-us en-gb en-gb-scotland en-gb-x-rp en-029; do
    for variant in m1 m2 m7 f1 f4 f5 klatt; do
        for word in computer jarvis yes no up down left right on off stop go; do
            say $word $word
        done
        for _ in 1 2 3; do
            say unknown "$1"
            set -- "$@" "$1"
            shift
        done
    done
done
