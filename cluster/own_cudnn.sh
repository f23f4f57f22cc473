# Takes every folder that holds a cuDNN off LD_LIBRARY_PATH, so that PyTorch loads only the one in its wheel.
# AWS's Deep Learning image puts one there in login shells, which Ray uses. Each shell on a node reads this.
_without_cudnn() {
    local IFS=: folder kept=()
    for folder in ${LD_LIBRARY_PATH-}; do
        compgen -G "$folder/libcudnn*.so*" >/dev/null || kept+=("$folder")
    done
    echo "${kept[*]}"
}
if [[ -n ${LD_LIBRARY_PATH-} ]]; then LD_LIBRARY_PATH=$(_without_cudnn); fi
unset -f _without_cudnn
